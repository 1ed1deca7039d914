// Dropout, from Threefry-2x32 with 20 rounds (Salmon et al., 2011): any element's fate can be
// worked out alone, so no mask is kept for the backward pass.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

// The first word of the cipher, for the counters (low, high).
template <class Words>
SG_INLINE Words threefry(const std::uint32_t (&key)[2], Words low, Words high) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::uint32_t keys[] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  low += keys[0];
  high += keys[1];
#pragma GCC unroll 20
  for (unsigned round = 1; round <= 20; ++round) {
    const int by = kRotations[(round - 1) % 8];
    low += high;
    high = (high << by | high >> (32 - by)) ^ low;
    if (round % 4 == 0) {
      low += keys[round / 4 % 3];
      high += keys[(round / 4 + 1) % 3] + round / 4;
    }
  }
  return low;
}

// `first` is the position of x[0] in the whole tensor.
template <class T>
void dropout(const Dropout& settings, Index first, const T* x, T* out, Index count) {
  using Words = Like<std::uint32_t, T>;
  const Dropout drop = settings;
  const auto one = [=](Index i, Index lanes) SG_INLINED {
    const std::uint64_t position = first + i;
    const Words low = lane_numbers<Words>() + std::uint32_t(position);
    const Words high = std::uint32_t(position >> 32) - (Words)(low < std::uint32_t(position));
    const auto kept = threefry(drop.key, low, high) >> 8 >= drop.threshold;
    return __builtin_convertvector(kept, Bits<T>) ? load(x + i, lanes) * T(drop.scale) : Vec<T>{};
  };
  each_vector<T>(count, [=](Index i, Index lanes) { store<T>(out + i, one(i, lanes), lanes); });
}

}  // namespace sg::SG_ISA
