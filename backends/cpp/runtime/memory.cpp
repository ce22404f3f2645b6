#include "memory.h"

#include <cstdlib>
#include <cstring>

#include "failure.h"

#if defined(__linux__) && !defined(NN2CODE_NO_HEAP)
#include <sys/mman.h>
#endif

namespace NN2CODE_NAMESPACE {
namespace {

char* aligned(char* address, uintptr_t unit) {
  return address + ((0 - reinterpret_cast<uintptr_t>(address)) & (unit - 1));
}

#ifndef NN2CODE_NO_HEAP
void allocate(Block& block, int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t unit = bytes >= kHugePage ? kHugePage : kCacheLine;
  const uint64_t padded = round_up(bytes, unit) + unit;
  block.allocation = padded <= SIZE_MAX ? static_cast<char*>(std::malloc(static_cast<size_t>(padded))) : nullptr;
  if (!block.allocation) fail("cannot allocate %lld bytes", static_cast<long long>(bytes));
  block.data = aligned(block.allocation, static_cast<uintptr_t>(unit));
#ifdef MADV_HUGEPAGE
  if (unit == kHugePage) madvise(block.data, static_cast<size_t>(round_up(bytes, unit)), MADV_HUGEPAGE);
#endif
}
#else
void allocate(Block&, int64_t) { fail("this build has no heap, so the options must give an arena"); }
#endif

}  // namespace

void Block::release() {
#ifndef NN2CODE_NO_HEAP
  std::free(allocation);
#endif
  *this = Block();
}

Memory::Memory(void* arena, size_t bytes, Accelerator* accelerator) : accelerator_(accelerator) {
  if (!arena) return;
  next_ = aligned(static_cast<char*>(arena), kCacheLine);
  end_ = static_cast<char*>(arena) + bytes;
}

char* Memory::reserve(Block& block, int64_t bytes) {
  if (block.data && bytes <= block.bytes) return block.data;
  // A size that creeps up, such as a cache's, should not allocate on every run.
  bytes = round_up(most(bytes, most(block.bytes + block.bytes / 4, 1)), kCacheLine);
  release(block);
  if (block.is_on_device) {
    block.data = block.allocation = accelerator_->allocate(bytes);
  } else if (!is_callers()) {
    allocate(block, bytes);
  } else if (bytes <= bytes_left()) {
    block.data = next_;
    next_ += bytes;
  } else {
    fail("the arena is too small, by at least %ld bytes", static_cast<long>(bytes - bytes_left()));
  }
  block.bytes = bytes;
  return block.data;
}

void Memory::release(Block& block) {
  if (!block.is_on_device) return block.release();
  char* allocation = block.allocation;
  block.data = block.allocation = nullptr, block.bytes = 0;
  if (allocation) accelerator_->release(allocation);
}

void Memory::copy(void* to, const void* from, int64_t bytes) {
  if (!bytes) return;
  if (accelerator_) return accelerator_->copy(to, from, bytes);
  std::memcpy(to, from, static_cast<size_t>(bytes));
}

}  // namespace NN2CODE_NAMESPACE
