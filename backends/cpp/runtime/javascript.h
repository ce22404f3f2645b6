// What the ES module gives to the WebAssembly build, and takes from it beside the C interface.
#pragma once

#include "config.h"

#ifdef NN2CODE_JAVASCRIPT
#define NN2CODE_IMPORT(name) __attribute__((import_module("nn2code"), import_name(#name))) name

namespace NN2CODE_NAMESPACE::javascript {

// Whether `work` ran to its end, and not into `abandon`. JavaScript's exceptions stand in for those of C++.
bool NN2CODE_IMPORT(guard)(void (*work)(void*), void* argument);
[[noreturn]] void NN2CODE_IMPORT(abandon)();
void NN2CODE_IMPORT(mark)(void*, const char* layer);

}  // namespace NN2CODE_NAMESPACE::javascript
#endif
