// Before release 19, clang-cl's <immintrin.h> leaves out the instructions that its flags do not allow, although a
// function may allow them for itself. Each of these needs some of those before it.
#pragma once

#if defined(__clang__) && defined(_MSC_VER) && __clang_major__ < 19
// clang-format off
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vlbwintrin.h>
#include <avx512vldqintrin.h>
#include <avx512vnniintrin.h>
#include <avx512vlvnniintrin.h>
#include <avxvnniintrin.h>
// clang-format on
#endif
