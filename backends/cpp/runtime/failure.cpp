#include "failure.h"

#ifndef NN2CODE_WITHOUT_JAVASCRIPT
#include "javascript.h"
#endif
#include "text.h"

#include <cstdarg>

#ifdef NN2CODE_EXCEPTIONS
#include <exception>
#elif !defined(NN2CODE_JAVASCRIPT)
#include <csetjmp>
#endif

#if defined(NN2CODE_NO_HEAP) || defined(NN2CODE_JAVASCRIPT)  // bare metal seldom has thread-local storage
#define NN2CODE_PER_THREAD
#else
#define NN2CODE_PER_THREAD thread_local
#endif

namespace NN2CODE_NAMESPACE {
namespace {

NN2CODE_PER_THREAD char message[512];

#ifdef NN2CODE_EXCEPTIONS
struct Failure {};
#elif !defined(NN2CODE_JAVASCRIPT)
NN2CODE_PER_THREAD std::jmp_buf* way_out;
#endif

}  // namespace

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  format_list(message, sizeof message, format, arguments);
  va_end(arguments);
#ifdef NN2CODE_EXCEPTIONS
  throw Failure();
#elif defined(NN2CODE_JAVASCRIPT)
  javascript::abandon();
#else
  std::longjmp(*way_out, 1);
#endif
}

bool attempt(void (*work)(void*), void* argument) {
#ifdef NN2CODE_EXCEPTIONS
  try {
    work(argument);
    return true;
  } catch (const Failure&) {
  } catch (const std::exception& error) {
    format_text(message, sizeof message, "%s", error.what());
  }
  return false;
#elif defined(NN2CODE_JAVASCRIPT)
  return javascript::guard(work, argument);
#else
  std::jmp_buf here;
  way_out = &here;
  if (setjmp(here)) return false;
  work(argument);
  return true;
#endif
}

const char* last_failure() { return message; }

}  // namespace NN2CODE_NAMESPACE
