// Blocks of memory that only grow, so that a run with sizes seen before allocates nothing.
#pragma once

#include "config.h"

namespace NN2CODE_NAMESPACE {

struct Block {
  char* data = nullptr;
  int64_t bytes = 0;
  char* allocation = nullptr;  // set if it came from the heap
  bool is_ring = false;
  bool is_on_device = false;  // such a block is released through its `Memory`

  bool holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data) < static_cast<uint64_t>(bytes);
  }
  void release();
};

// Memory that the host cannot read.
class Accelerator {
 public:
  virtual char* allocate(int64_t bytes) = 0;
  virtual void release(char* allocation) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;

 protected:
  ~Accelerator() = default;
};

// Hands out the caller's arena if there is one, and else the heap. Blocks are aligned to a cache line.
class Memory {
 public:
  Memory() = default;
  Memory(void* arena, size_t bytes, Accelerator* accelerator);

  bool is_callers() const { return next_ != nullptr; }
  int64_t bytes_left() const { return end_ - next_; }
  // Makes `block` hold at least `bytes`. Growing loses its contents.
  char* reserve(Block& block, int64_t bytes);
  void release(Block& block);
  // Within the accelerator if there is one, since states and what If and Loop hand on lie there.
  void copy(void* to, const void* from, int64_t bytes);

 private:
  Accelerator* accelerator_ = nullptr;
  char* next_ = nullptr;
  char* end_ = nullptr;
};

}  // namespace NN2CODE_NAMESPACE
