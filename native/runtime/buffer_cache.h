// Memory for arrays. Large blocks are cut from segments that are kept for reuse, so that a steady
// training step touches no new page, whatever its sizes. Any thread may call these.
#pragma once

#include <cstddef>
#include <utility>

namespace sg {

constexpr std::size_t kAlignment = 64;

// Under AddressSanitizer no memory is reused, so that it sees every overrun.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool kIsSanitized = true;
#elif defined(__has_feature)
constexpr bool kIsSanitized = __has_feature(address_sanitizer);
#else
constexpr bool kIsSanitized = false;
#endif

// Shared ownership of aligned memory.
class Buffer {
 public:
  Buffer() {}
  explicit Buffer(std::size_t bytes);
  Buffer(const Buffer& other);
  Buffer(Buffer&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }
  ~Buffer();

  void* data() const { return data_; }
  // These two carry the ownership through a plain pointer.
  void* release() { return std::exchange(data_, nullptr); }
  static Buffer adopt(void* data);

 private:
  void* data_ = nullptr;
};

// Unmaps the segments of which nothing is in use, and gives whether there were any.
bool release_idle_segments();

// What allocate() gives. If that is null or empty, it tries again without the idle segments.
template <class Allocate>
auto making_room(const Allocate& allocate) {
  const auto memory = allocate();
  return memory || !release_idle_segments() ? memory : allocate();
}

// Gives the system back the pages that the cache holds for reuse, and keeps their addresses.
void release_free_pages();
// How many buffers have been handed out, ever.
std::size_t buffer_count();

}  // namespace sg
