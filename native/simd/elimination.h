// The step that triangular solves and factorisations are made of, where products are too small.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

// row = (row - factors @ others) / divisor, for `count` factors and as many contiguous other rows.
// Every element takes the same arithmetic, wherever in the row it lies.
template <class T, int Vectors = 8>
void eliminate(T* row, Index width, Matrix<T> factors, Matrix<T> others, Index count, T divisor) {
  const auto strip = [&](Index lanes) SG_INLINED {
    Vec<T> rest[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) rest[v] = load(row + v * kLanes<T>, lanes);
    for (Index k = 0; k < count; ++k) {
      const Vec<T> factor = splat(*factors.from(0, k).data);
      const T* const other = others.data + k * others.row_stride;
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) rest[v] -= factor * load(other + v * kLanes<T>, lanes);
    }
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v)
      store<T>(row + v * kLanes<T>, divisor == 1 ? rest[v] : rest[v] / divisor, lanes);
  };
  constexpr Index kStep = Vectors * kLanes<T>;
  for (; width >= kStep; width -= kStep, row += kStep, others.data += kStep) strip(kLanes<T>);
  if (width == 0) return;
  if constexpr (Vectors > 1) eliminate<T, Vectors / 2>(row, width, factors, others, count, divisor);
  else strip(width);
}

}  // namespace sg::SG_ISA
