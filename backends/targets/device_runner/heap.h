// Memory for a method, without a fixed size. ExecuTorch has such a class, but does not install its header.
#pragma once

#include <executorch/runtime/core/memory_allocator.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <vector>

namespace edge_cts {

class Heap : public executorch::runtime::MemoryAllocator {
 public:
  Heap() : MemoryAllocator(0, nullptr) {}
  ~Heap() override { Heap::reset(); }

  // Null if there is no room, or the alignment is no power of 2.
  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    void* block = nullptr;
    const size_t boundary = std::max(alignment, alignof(std::max_align_t));
    if (!isPowerOf2(alignment) || posix_memalign(&block, boundary, std::max<size_t>(size, 1)) != 0) return nullptr;
    return blocks_.emplace_back(block);
  }

  void reset() override {
    for (void* block : blocks_) std::free(block);
    blocks_.clear();
  }

 private:
  std::vector<void*> blocks_;
};

}  // namespace edge_cts
