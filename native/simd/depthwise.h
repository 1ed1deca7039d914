// A vector of channels that each have their own filter. Element (i, t) of `x` is the vector that
// tap t of output i reads, and each weight, output and gradient is a vector too.
#pragma once

#include "simd/product_table.h"
#include "simd/vec.h"

namespace sg::SG_ISA {

// out[i] = start + the sum of x(i, t) * factors[t] over t, where `start` moves by `step` with i.
// For the weights' gradient the roles change: the rows are the taps, and the columns the outputs.
template <class T, int Count = 9>
void depthwise(const Gathered<T>& given, const T* factors, const T* start, Index step, T* out,
               Index i) {
  const Gathered<T> x = given;
  for (; i + Count <= x.rows; i += Count) {
    Vec<T> sums[Count] = {};
    const T* rows[Count];
#pragma GCC unroll 9
    for (int r = 0; r < Count; ++r) rows[r] = x.data + x.row_offsets[i + r];
    for (Index t = 0; t < x.columns; ++t) {
      const Vec<T> factor = load(factors + t * kLanes<T>);
#pragma GCC unroll 9
      for (int r = 0; r < Count; ++r) sums[r] += load(rows[r] + x.column_offsets[t]) * factor;
    }
#pragma GCC unroll 9
    for (int r = 0; r < Count; ++r)
      store<T>(out + (i + r) * kLanes<T>, sums[r] + load(start + (i + r) * step));
  }
  if constexpr (Count > 1) depthwise<T, Count / 2>(x, factors, start, step, out, i);
}

// Each output's first extreme or NaN, and its place, as an integer as wide as T. The padding holds
// the infinity that loses.
template <class T>
void depthwise_extreme(const Gathered<T>& given, const TapPlaces& taps, bool largest, T* best,
                       T* places) {
  const Gathered<T> x = given;
  const T sign = largest ? 1 : -1;
  for (Index i = 0; i < x.rows; ++i) {
    Vec<T> top = splat<T>(-__builtin_inf());
    Bits<T> place = Bits<T>{} + taps.firsts[i];
    for (Index t = 0; t < x.columns; ++t) {
      const Vec<T> next = sign * load(x.data + x.row_offsets[i] + x.column_offsets[t]);
      const Bits<T> holds = (next <= top) | (top != top);
      top = holds ? top : next;
      place = holds ? place : Bits<T>{} + std::int32_t(taps.corners[i] + taps.offsets[t]);
    }
    store<T>(best + i * kLanes<T>, sign * top);
    store<T>(places + i * kLanes<T>, (Vec<T>)place);
  }
}

}  // namespace sg::SG_ISA
