// Aligned memory for results. Freed buffers are kept for reuse, up to a bound, because a training
// step asks for the same sizes as the step before, and fresh pages cost more than most kernels.
// Both functions need the GIL, which is their only lock.
#pragma once

#include <cstddef>

namespace sg {

constexpr std::size_t kAlignment = 64;

// Throws std::bad_alloc.
void* acquire_buffer(std::size_t bytes);
void release_buffer(void* buffer);

}  // namespace sg
