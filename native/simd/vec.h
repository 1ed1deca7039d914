// The vector type that every loop is written over, as wide as the compiler's flags allow.
//
// Everything in this folder lives in the namespace of its instruction set and calls no template
// of the standard library: the linker keeps one copy of a shared template, and a copy compiled
// for AVX-512 would crash an older CPU.
#pragma once

#include <cmath>
#include <cstring>

#include "simd/table.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define SG_INLINE inline __attribute__((always_inline))

// A vector of the numbered lanes of `a` and `b`, counted through both.
#if defined(__clang__)
#define SG_PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SG_PICK(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

namespace sg::SG_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::type;

// Integer lanes as wide as those of Vec<T>: what a comparison gives.
template <class T>
using Bits = decltype(Vec<T>{} < Vec<T>{});

template <class T>
constexpr Index kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr bool kSingle = sizeof(T) == 4;

SG_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

template <class T>
SG_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};  // unlike adding zero, this keeps the sign of -0.0
}

// All bits set in the first `count` lanes.
template <class T>
SG_INLINE Bits<T> first_lanes(Index count) {
  Vec<T> index{};
  for (int i = 0; i < kLanes<T>; ++i) index[i] = T(i);
  return index < T(count);
}

// Reads `count` lanes, and no memory beyond them. The other lanes are zero.
template <class T>
SG_INLINE Vec<T> load(const T* from, Index count = kLanes<T>) {
  Vec<T> v{};
  if (count >= kLanes<T>) {
    std::memcpy(&v, from, sizeof v);
    return v;
  }
#if defined(__AVX512F__)
  if constexpr (kSingle<T>) v = _mm512_maskz_loadu_ps((1u << count) - 1, from);
  else v = _mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif defined(__AVX2__)
  if constexpr (kSingle<T>) v = _mm256_maskload_ps(from, (__m256i)first_lanes<T>(count));
  else v = _mm256_maskload_pd(from, (__m256i)first_lanes<T>(count));
#else
  for (Index i = 0; i < count; ++i) v[i] = from[i];
#endif
  return v;
}

template <class T>
SG_INLINE void store(T* to, Vec<T> v, Index count = kLanes<T>) {
  if (count >= kLanes<T>) {
    std::memcpy(to, &v, sizeof v);
    return;
  }
#if defined(__AVX512F__)
  if constexpr (kSingle<T>) _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
  else _mm512_mask_storeu_pd(to, (1u << count) - 1, v);
#elif defined(__AVX2__)
  if constexpr (kSingle<T>) _mm256_maskstore_ps(to, (__m256i)first_lanes<T>(count), v);
  else _mm256_maskstore_pd(to, (__m256i)first_lanes<T>(count), v);
#else
  for (Index i = 0; i < count; ++i) to[i] = v[i];
#endif
}

// Calls body(offset, lanes) on each whole vector of `count` elements, then on the remainder.
// The remainder takes the same arithmetic, so no result depends on where an element lies.
template <class T, class Body>
SG_INLINE void each_vector(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, kLanes<T>);
  if (i < count) body(i, count - i);
}

}  // namespace sg::SG_ISA
