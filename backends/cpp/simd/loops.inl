// clang-format off
#include "functions.inl"
#include "packs.inl"
#include "doubles.inl"
#include "folds.inl"
#include "transposes.inl"
// clang-format on
