// Reading numbers that are stored in 16 bits, as `f32`. That is exact.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

using FloatBits = Like<std::uint32_t, float>;
using NarrowBits = Like<std::uint16_t, float>;

SG_INLINE FloatBits zero_extended(NarrowBits bits) {
#if defined(__AVX512F__)  // GCC would convert each half, and join them
  return (FloatBits)_mm512_maskz_cvtepu16_epi32(-1, (__m256i)bits);
#elif defined(__AVX2__)
  return (FloatBits)_mm256_cvtepu16_epi32((__m128i)bits);
#else
  return __builtin_convertvector(bits, FloatBits);
#endif
}

SG_INLINE Vec<float> widened(Bf16, NarrowBits bits) {
  return (Vec<float>)(zero_extended(bits) << 16);
}

SG_INLINE Vec<float> widened(F16, NarrowBits bits) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(-1, (__m256i)bits);
#else
  constexpr std::uint32_t kOne = 1 << 23, kLargest = 31 * kOne, kRebias = (127 - 15) * kOne;
  const FloatBits all = zero_extended(bits), size = (all & 0x7fff) << 13, normal = size + kRebias;
  // A subnormal number is read with a leading one, which is then subtracted.
  const auto subnormal = (FloatBits)((Vec<float>)(normal + kOne) - 0x1p-14f);
  const FloatBits wide = size < kOne ? subnormal : size < kLargest ? normal : normal + kRebias;
  return (Vec<float>)(wide | all >> 15 << 31);
#endif
}

// As in `vec.h`, these read `count` lanes, and the others are zero.
template <Narrow S>
SG_INLINE auto load(const S* from, Index count = kLanes<float>) {
  NarrowBits bits{};
  if (count >= kLanes<float>) std::memcpy(&bits, from, sizeof bits);
  else std::memcpy(&bits, from, count * sizeof(S));
  return widened(S{}, bits);
}

template <Narrow S>
SG_INLINE auto load_spaced(const S* from, Index step, Index count) {
  if (step == 1) return load(from, count);
  NarrowBits bits{};
  for (Index i = 0; i < count; ++i) bits[i] = from[i * step].bits;
  return widened(S{}, bits);
}

template <Narrow S>
void widen(Matrix<S> from, Index rows, Index columns, Rows<float> to) {
  for (Index i = 0; i < rows; ++i) {
    each_vector<float>(columns, [=](Index j, Index lanes) SG_INLINED {
      const Vec<float> v = load_spaced(from.from(i, j).data, from.column_stride, lanes);
      store<float>(to.from(i, j).data, v, lanes);
    });
  }
}

}  // namespace sg::SG_ISA
