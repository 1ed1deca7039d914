// The sum or the largest of some rows of a table, which stays in registers while they are read.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

template <class T>
struct Bags {
  using V = Vec<T>;
  static constexpr Index kAhead = 16;  // how many indices early a row is fetched

  // Calls body(i, row) for each index that is not skipped, with its row from `column` on.
  template <int Vectors, class Body>
  static SG_INLINE void each_row(const Bag<T>& bag, Index column, Body body) {
    const T* const table = bag.table + column;
    const Index early = smaller(bag.count, bag.fetchable - kAhead);
    const auto visit = [&](Index i) SG_INLINED {
      if (bag.indices[i] != bag.skipped) body(i, table + bag.indices[i] * bag.width);
    };
    Index i = 0;
    for (; i < early; ++i) {
      const T* const later = table + bag.indices[i + kAhead] * bag.width;
#pragma GCC unroll 8
      for (Index at = 0; at < Vectors * kLanes<T>; at += 64 / sizeof(T))
        __builtin_prefetch(later + at);
      visit(i);
    }
    for (; i < bag.count; ++i) visit(i);
  }

  // Calls body(column, vectors, lanes) on blocks that cover a row. `vectors` is a constant.
  template <int Vectors, class Body>
  static SG_INLINE void each_block(Index column, Index width, Body body) {
    for (; column + Vectors * kLanes<T> <= width; column += Vectors * kLanes<T>)
      body(column, std::integral_constant<int, Vectors>{}, kLanes<T>);
    if constexpr (Vectors > 1) each_block<Vectors / 2>(column, width, body);
    else if (column < width) body(column, std::integral_constant<int, 1>{}, width - column);
  }

  static void sum(const Bag<T>& bag, const T* scales, T* out) {
    if (scales) scaled_sum(bag, out, [=](Index i, V x) SG_INLINED { return x * scales[i]; });
    else scaled_sum(bag, out, [](Index, V x) SG_INLINED { return x; });
  }

  template <class Scaled>
  static SG_INLINE void scaled_sum(const Bag<T> bag, T* out, Scaled scaled) {
    each_block<8>(0, bag.width, [&](Index column, auto vectors, Index lanes) SG_INLINED {
      constexpr int kVectors = decltype(vectors)::value;
      V sums[kVectors] = {};
      each_row<kVectors>(bag, column, [&](Index i, const T* row) SG_INLINED {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[v] += scaled(i, load(row + v * kLanes<T>, lanes));
      });
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) store<T>(out + column + v * kLanes<T>, sums[v], lanes);
    });
  }

  // `places` gets the position in the bag of the first largest element, or of the first NaN.
  // The first index must not be skipped.
  static void max(const Bag<T>& bag, T* out, std::int64_t* places) {
    each_block<4>(0, bag.width, [&](Index column, auto vectors, Index lanes) SG_INLINED {
      constexpr int kVectors = decltype(vectors)::value;
      V best[kVectors];
      Bits<T> found[kVectors] = {};
      for (V& x : best) x = splat(T(-INFINITY));
      each_row<kVectors>(bag, column, [&](Index i, const T* row) SG_INLINED {
        const Bits<T> here = Bits<T>{} + std::int32_t(i);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const V x = load(row + v * kLanes<T>, lanes);
          const Bits<T> wins = ~(x <= best[v]) & (best[v] == best[v]);
          best[v] = wins ? x : best[v];
          found[v] = wins ? here : found[v];
        }
      });
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Index at = column + v * kLanes<T>;
        store<T>(out + at, best[v], lanes);
        for (Index lane = 0; lane < lanes; ++lane) places[at + lane] = found[v][lane];
      }
    });
  }
};

}  // namespace sg::SG_ISA
