#include "runtime/buffer_cache.h"

#include <cstdlib>
#include <new>
#include <vector>

namespace sg {
namespace {

constexpr std::size_t kSmallestCached = 32 << 10;  // malloc reuses smaller blocks well enough
constexpr std::size_t kMostBytes = 128 << 20, kMostBuffers = 256;

// A block is its capacity, padding, and then the buffer.
struct alignas(kAlignment) Header {
  std::size_t capacity;
  void* allocation;
};

// Oldest first. Never destroyed, since arrays may be freed while the interpreter exits.
std::vector<Header*>& idle = *new std::vector<Header*>();
std::size_t idle_bytes = 0;

// Eight sizes to each doubling, so that a batch of a nearby size finds a buffer too.
std::size_t size_class(std::size_t bytes) {
  const std::size_t step = std::size_t(1) << (60 - __builtin_clzll(bytes));
  return (bytes + step - 1) / step * step;
}

Header* take(std::size_t index) {
  Header* const header = idle[index];
  idle.erase(idle.begin() + index);
  idle_bytes -= header->capacity;
  return header;
}

}  // namespace

void* acquire_buffer(std::size_t bytes) {
  if (bytes >= kSmallestCached && bytes <= kMostBytes) {
    bytes = size_class(bytes);
    for (std::size_t i = idle.size(); i-- > 0;) {  // the newest is likeliest to be in the CPU cache
      if (idle[i]->capacity == bytes) return take(i) + 1;
    }
  }
  idle.reserve(kMostBuffers + 1);  // so that releasing cannot fail
  void* const allocation = std::malloc(bytes + 2 * kAlignment);
  if (!allocation) throw std::bad_alloc();
  const std::size_t aligned = (std::size_t(allocation) + kAlignment - 1) / kAlignment * kAlignment;
  return new (reinterpret_cast<void*>(aligned)) Header{bytes, allocation} + 1;
}

void release_buffer(void* buffer) {
  Header* const header = static_cast<Header*>(buffer) - 1;
  if (header->capacity < kSmallestCached || header->capacity > kMostBytes) {
    return std::free(header->allocation);
  }
  idle.push_back(header);
  idle_bytes += header->capacity;
  while (idle_bytes > kMostBytes || idle.size() > kMostBuffers) std::free(take(0)->allocation);
}

}  // namespace sg
