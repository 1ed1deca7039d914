// The product of a few contiguous rows with a matrix. It uses each element of `b` too few times
// to be worth packing, so `b` is read once, in the order of its memory.
#pragma once

#include "simd/narrow.h"
#include "simd/product_table.h"
#include "simd/reduce.h"

namespace sg::SG_ISA {

template <class T, class S = T>
struct ThinProduct {
  // One stride of `b` must be 1.
  static void run(const Product<T, S>& p) {
    for (Index i = 0; i < p.m; ++i) {
      for (Index j = 0; j < p.n; ++j) *p.c.from(i, j).data = p.bias ? p.bias[j] : 0;
    }
    if (p.b.row_stride == 1) dots<4>(p, 0);
    else scaled_rows<8>(p, 0);
  }

 private:
  static constexpr Index kDepth = 2048;  // bounds the rounding of one running sum

  template <int Count>
  static void dots(const Product<T, S>& p, Index j) {
    for (; j + Count <= p.n; j += Count) {
      for (Index k = 0; k < p.k; k += kDepth) {
        const Matrix<S> b = p.b.from(k, j);
        for (Index i = 0; i < p.m; ++i) {
          const T* const a = p.a.from(i, k).data;
          Vec<T> sums[Count] = {};
          each_vector<T>(smaller(kDepth, p.k - k), [&](Index at, Index lanes) {
            const Vec<T> left = load(a + at, lanes);
#pragma GCC unroll 4
            for (int n = 0; n < Count; ++n) {
              sums[n] += left * load(b.data + n * b.column_stride + at, lanes);
            }
          });
#pragma GCC unroll 4
          for (int n = 0; n < Count; ++n) *p.c.from(i, j + n).data += joined<T, Sum<T>>(sums[n]);
        }
      }
    }
    if constexpr (Count > 1) dots<1>(p, j);
  }

  template <int Count>
  static void scaled_rows(const Product<T, S>& p, Index k) {
    for (; k + Count <= p.k; k += Count) {
      const Matrix<S> b = p.b.from(k, 0);
      for (Index i = 0; i < p.m; ++i) {
        Vec<T> factors[Count];
        for (int n = 0; n < Count; ++n) factors[n] = splat(*p.a.from(i, k + n).data);
        T* const c = p.c.from(i, 0).data;
        each_vector<T>(p.n, [&](Index j, Index lanes) {
          Vec<T> sum{};
#pragma GCC unroll 8
          for (int n = 0; n < Count; ++n) {
            sum += factors[n] * load(b.data + n * b.row_stride + j, lanes);
          }
          store<T>(c + j, load(c + j, lanes) + sum, lanes);
        });
      }
    }
    if constexpr (Count > 1) scaled_rows<1>(p, k);
  }
};

}  // namespace sg::SG_ISA
