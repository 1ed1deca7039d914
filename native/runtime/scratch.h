// Working memory for one task. It comes from the thread's own stack of it, which stays in that
// core's cache from task to task; what does not fit there is a buffer.
#pragma once

#include <memory>
#include <new>
#include <vector>

#include "runtime/buffer_cache.h"
#include "simd/table.h"

namespace sg {

class Scratch {
 public:
  Scratch() : stack_(own_stack()), mark_(stack_.used) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { stack_.used = mark_; }

  // Not initialised. Only a thread's newest `Scratch` may take.
  template <class T>
  T* take(Index count) {
    const std::size_t bytes = count * sizeof(T), lines = (bytes + kAlignment - 1) / kAlignment;
    if (lines >= kLines - stack_.used) return static_cast<T*>(large_.emplace_back(bytes).data());
    return reinterpret_cast<T*>(&stack_.lines[std::exchange(stack_.used, stack_.used + lines)]);
  }

 private:
  static constexpr std::size_t kLines = kIsSanitized ? 0 : (4 << 20) / kAlignment;

  struct alignas(kAlignment) Line {
    char bytes[kAlignment];
  };
  struct Stack {
    std::unique_ptr<Line[]> lines{making_room([] { return new (std::nothrow) Line[kLines]; })};
    std::size_t used = 0;

    Stack() {
      if (!lines) throw std::bad_alloc();
    }
  };

  static Stack& own_stack() {
    thread_local Stack stack;
    return stack;
  }

  Stack& stack_;
  const std::size_t mark_;
  std::vector<Buffer> large_;
};

}  // namespace sg
