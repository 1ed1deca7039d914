#include "runtime/buffer_cache.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <new>
#include <optional>
#include <vector>

namespace sg {
namespace {

// malloc reuses smaller blocks well enough.
constexpr std::size_t kSmallestCached = kIsSanitized ? ~std::size_t(0) : 32 << 10;
constexpr std::size_t kSegmentBytes = 64 << 20, kMaxIdleBytes = 512 << 20, kHugePage = 2 << 20;

std::size_t round_up(std::size_t bytes, std::size_t step) {
  return (bytes + step - 1) / step * step;
}

// Idle segments count against a limit on the address space, and code that knows nothing of this
// cache cannot ask for them back. So under a limit they take only a small share of it.
bool may_stay_idle(std::size_t bytes) {
  if (bytes <= kSegmentBytes) return true;
  const auto allows = [=](auto resource) {
    rlimit limit;
    return getrlimit(resource, &limit) != 0 || bytes <= limit.rlim_cur / 16;
  };
  return bytes <= kMaxIdleBytes && allows(RLIMIT_AS) && allows(RLIMIT_DATA);
}

struct Block {
  char* begin;
  std::size_t bytes;
  char* segment;  // or for a block from malloc, with no `segment_bytes`, what that gave
  std::size_t segment_bytes;

  bool is_whole() const { return bytes == segment_bytes; }
  bool meets(const Block& next) const {
    return segment == next.segment && begin + bytes == next.begin;
  }
};

// It stands just before the memory.
struct alignas(kAlignment) Header {
  Block block;
  std::atomic<int> owners{1};
};

// First fit, from the oldest segment and the lowest address: that keeps the touched pages few.
class Segments {
 public:
  // Empty if the system has no room for another segment.
  std::optional<Block> take(std::size_t bytes) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (free_.capacity() < 2 * taken_ + free_.size() + 2) {  // so that giving back cannot fail
      free_.reserve(4 * taken_ + 2 * free_.size() + 16);
    }
    // A huge block has its segment to itself, so that no small one keeps all that memory alive.
    const std::size_t size = round_up(bytes, kSegmentBytes);
    if (size > kSegmentBytes) bytes = size;
    auto fit = std::find_if(free_.begin(), free_.end(), [=](const Block& x) {
      return x.bytes >= bytes && x.segment_bytes == size;
    });
    if (fit == free_.end()) {
      const std::optional<Block> segment = mapped(size);
      if (!segment) return std::nullopt;
      fit = free_.insert(fit, *segment);
    }
    if (fit->is_whole()) idle_bytes_ -= fit->bytes;

    const Block block{fit->begin, bytes, fit->segment, fit->segment_bytes};
    fit->begin += bytes;
    fit->bytes -= bytes;
    ++taken_;
    return block;
  }

  void give_back(const Block& block) {
    const std::lock_guard<std::mutex> lock(mutex);
    --taken_;
    // A segment's last free block stays in the list even when empty, and so marks its place.
    auto at = std::find_if(free_.begin(), free_.end(), [&](const Block& x) {
      return x.segment == block.segment && x.begin > block.begin;
    });
    at = free_.insert(at, block);
    if (at->meets(at[1])) {
      at->bytes += at[1].bytes;
      free_.erase(at + 1);
    }
    if (at != free_.begin() && at[-1].meets(*at)) {
      at[-1].bytes += at->bytes;
      at = free_.erase(at) - 1;
    }
    if (!at->is_whole()) return;
    if (may_stay_idle(idle_bytes_ + at->bytes)) return void(idle_bytes_ += at->bytes);
    munmap(at->segment, at->segment_bytes);
    free_.erase(at);
  }

  bool release_idle() {
    const std::lock_guard<std::mutex> lock(mutex);
    for (const Block& block : free_) {
      if (block.is_whole()) munmap(block.segment, block.segment_bytes);
    }
    idle_bytes_ = 0;
    return std::erase_if(free_, [](const Block& x) { return x.is_whole(); }) > 0;
  }

  void release_free_pages() {
    const std::lock_guard<std::mutex> lock(mutex);
    for (const Block& block : free_) {
      const std::size_t begin = round_up(std::size_t(block.begin), kHugePage);
      const std::size_t end = (std::size_t(block.begin) + block.bytes) / kHugePage * kHugePage;
      if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
    }
  }

  std::mutex mutex;

 private:
  std::optional<Block> mapped(std::size_t bytes) {
    void* const memory =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return std::nullopt;
#if defined(MADV_HUGEPAGE)
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    idle_bytes_ += bytes;
    return Block{static_cast<char*>(memory), bytes, static_cast<char*>(memory), bytes};
  }

  std::vector<Block> free_;  // by segment, and then by address
  std::size_t taken_ = 0, idle_bytes_ = 0;
};

// Never destroyed, since arrays may be freed while the interpreter exits.
Segments& segments = *new Segments();
const int fork_handler =
    pthread_atfork([] { segments.mutex.lock(); }, [] { segments.mutex.unlock(); },
                   [] { segments.mutex.unlock(); });
std::atomic<std::size_t> count{0};

Block from_malloc(std::size_t bytes) {
  char* const memory =
      static_cast<char*>(making_room([=] { return std::malloc(bytes + kAlignment); }));
  if (!memory) throw std::bad_alloc();
  return {reinterpret_cast<char*>(round_up(std::size_t(memory), kAlignment)), bytes, memory, 0};
}

// Where no whole segment fits, the block alone still may.
Block from_segments(std::size_t bytes) {
  const auto block = making_room([=] { return segments.take(round_up(bytes, kAlignment)); });
  return block ? *block : from_malloc(bytes);
}

Header* header_of(void* data) { return static_cast<Header*>(data) - 1; }

}  // namespace

Buffer::Buffer(std::size_t bytes) {
  const std::size_t whole = sizeof(Header) + bytes;
  const Block block = bytes < kSmallestCached ? from_malloc(whole) : from_segments(whole);
  data_ = new (block.begin) Header{block} + 1;
  count.fetch_add(1, std::memory_order_relaxed);
}

Buffer::Buffer(const Buffer& other) : data_(other.data_) {
  if (data_) ++header_of(data_)->owners;
}

Buffer::~Buffer() {
  if (!data_ || --header_of(data_)->owners) return;
  const Block block = header_of(data_)->block;
  if (block.segment_bytes) segments.give_back(block);
  else std::free(block.segment);
}

Buffer Buffer::adopt(void* data) {
  Buffer buffer;
  buffer.data_ = data;
  return buffer;
}

bool release_idle_segments() { return segments.release_idle(); }

void release_free_pages() { segments.release_free_pages(); }

std::size_t buffer_count() { return count; }

}  // namespace sg
