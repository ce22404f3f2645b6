// Makes Clang on Linux take the branches of clang-cl. The system's own headers come first, as they need GCC's macro.
#ifdef __cplusplus
#include <bits/stdc++.h>
#else
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#endif
#define __XSAVEINTRIN_H  // its branch for Microsoft takes a long to have 32 bits
#undef __GNUC__
#define _MSC_VER 1930
