// The product of a sparse matrix and a dense one, which is how an axis is resized.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

// Adds a few weighted rows of `x` to `out`, or with `Starts` writes them there.
template <int Count, bool Starts, class T>
SG_INLINE void blend_terms(const std::int64_t* columns, const T* weights, Matrix<T> x, Index width,
                           T* out) {
  const T* rows[Count];
  T factors[Count];
  for (int k = 0; k < Count; ++k) rows[k] = x.from(columns[k], 0).data, factors[k] = weights[k];
  each_vector<T>(width, [&](Index j, Index lanes) SG_INLINED {
    Vec<T> sum = factors[0] * load(rows[0] + j, lanes);
#pragma GCC unroll 4
    for (int k = 1; k < Count; ++k) sum += factors[k] * load(rows[k] + j, lanes);
    store<T>(out + j, Starts ? sum : sum + load(out + j, lanes), lanes);
  });
}

// The rows from `begin` to `end` of the product, `width` wide. Those of `x` are contiguous.
template <class T>
void blend(const Sparse<T>& matrix, Index begin, Index end, Matrix<T> x, Index width, Rows<T> out) {
  const Sparse<T> m = matrix;
  for (Index i = begin; i < end; ++i) {
    T* const row = out.from(i, 0).data;
    const Index count = m.starts[i + 1] - m.starts[i];
    const std::int64_t* const columns = m.columns + m.starts[i];
    const T* const weights = m.weights + m.starts[i];
    const Index first = (count - 1) % 4 + 1;  // so that the rest come in fours
    switch (first) {
      case 0: std::memset(row, 0, width * sizeof(T)); break;
      case 1: blend_terms<1, true>(columns, weights, x, width, row); break;
      case 2: blend_terms<2, true>(columns, weights, x, width, row); break;
      case 3: blend_terms<3, true>(columns, weights, x, width, row); break;
      default: blend_terms<4, true>(columns, weights, x, width, row);
    }
    for (Index k = first; k < count; k += 4)
      blend_terms<4, false>(columns + k, weights + k, x, width, row);
  }
}

}  // namespace sg::SG_ISA
