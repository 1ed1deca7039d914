// The vector type that every loop is written over, as wide as the compiler's flags allow.
//
// Everything in this folder lives in the namespace of its instruction set and calls no template
// of the standard library: the linker keeps one copy of a shared template, and a copy compiled
// for AVX-512 would crash an older CPU.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "simd/table.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define SG_INLINED __attribute__((always_inline))  // for a lambda
#define SG_INLINE inline SG_INLINED

// A vector of the numbered lanes of `a` and `b`, counted through both.
#if defined(__clang__)
#define SG_PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SG_PICK(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

namespace sg::SG_ISA {

// SG_WIDE_BASELINE tests the sizes of AVX-512 on a machine that lacks it.
#if defined(__AVX512F__) || (defined(SG_WIDE_BASELINE) && !defined(__AVX2__))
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

// Rounded up to whole vectors.
template <class T>
SG_INLINE Index in_vectors(Index count) {
  return (count + kLanes<T> - 1) & -kLanes<T>;
}

template <class T>
SG_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};  // unlike adding zero, this keeps the sign of -0.0
}

// As many lanes as Vec<T> has, of another type.
template <class Lane, class T>
using Like = typename VectorOf<Lane, kLanes<T> * sizeof(Lane)>::type;

// 0, 1, 2, ...
template <class V>
SG_INLINE V lane_numbers() {
  V numbers{};
  for (unsigned i = 0; i < sizeof numbers / sizeof numbers[0]; ++i) numbers[i] = i;
  return numbers;
}

// All bits set in the first `count` lanes.
template <class T>
SG_INLINE Bits<T> first_lanes(Index count) {
  return lane_numbers<Vec<T>>() < T(count);
}

template <class Order, class V, int... Lane>
SG_INLINE V pick(V a, V b, std::integer_sequence<int, Lane...>) {
  return SG_PICK(a, b, Order::source(Lane, sizeof...(Lane))...);
}

// Lane i of the result is lane Order::source(i, lanes), counted through `a` and then `b`.
template <class Order, class V>
SG_INLINE V pick(V a, V b) {
  return pick<Order>(a, b, std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

template <int Distance>
struct Swapped {
  static constexpr int source(int lane, int) { return lane ^ Distance; }
};

// Joins the lanes of `v` in pairs, until each holds the whole result.
template <int Distance, class V, class Join>
SG_INLINE V across(V v, Join join) {
  if constexpr (Distance == 0) return v;
  else return across<Distance / 2>(join(v, pick<Swapped<Distance>>(v, v)), join);
}

template <class T>
SG_INLINE bool any(Bits<T> mask) {
  return across<kLanes<T> / 2>(mask, [](Bits<T> a, Bits<T> b) { return a | b; })[0];
}

// Reads `count` lanes, and no memory beyond them. The other lanes are zero.
template <class T>
SG_INLINE auto load(const T* from, Index count = kLanes<T>) {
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

// The same for elements that are `step` apart.
template <class T>
SG_INLINE auto load_spaced(const T* from, Index step, Index count) {
  if (step == 1) return load(from, count);
  Vec<T> v{};
  for (Index i = 0; i < count; ++i) v[i] = from[i * step];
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
#else
  // In halves. AVX2 has a masked store, but AMD's cores take some twenty cycles over it.
  const char* from = reinterpret_cast<const char*>(&v);
#pragma GCC unroll 4
  for (Index part = kLanes<T> / 2; part > 0; part /= 2) {
    if (!(count & part)) continue;
    std::memcpy(to, from, part * sizeof(T));
    to += part;
    from += part * sizeof(T);
  }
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

// The same, for a body that may be repeated: the last vector steps back to be a whole one.
template <class T, class Body>
SG_INLINE void cover(Index count, Body body) {
  if (count < kLanes<T>) return each_vector<T>(count, body);
  for (Index i = 0; i + kLanes<T> < count; i += kLanes<T>) body(i, kLanes<T>);
  body(count - kLanes<T>, kLanes<T>);
}

}  // namespace sg::SG_ISA
