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

  static constexpr int kHeight = kRegisters / 8;
  // The hardware does not foresee reads that take turns among a few short rows.
  static constexpr Index kAheadBytes = 8 << 10;

  template <int Count>
  static void dots(const Product<T, S>& p, Index j) {
    const Index row_bytes = p.k * sizeof(S), group_bytes = Count * row_bytes + 1;
    const Index ahead = (kAheadBytes / group_bytes + 1) * Count * p.b.column_stride * sizeof(S);
    for (; j + Count <= p.n; j += Count) {
      for (Index k = 0; k < p.k; k += kDepth) dot_rows<kHeight, Count>(p, 0, j, k, ahead);
    }
    if constexpr (Count > 1) dots<1>(p, j);
  }

  // The rows from `i` on. The first of them fetch what lies `ahead` of `b`, in bytes.
  template <int Height, int Count>
  static SG_INLINE void dot_rows(const Product<T, S>& p, Index i, Index j, Index k, Index ahead) {
    for (; i + Height <= p.m; i += Height) {
      const Matrix<T> a = p.a.from(i, k);
      const Matrix<S> b = p.b.from(k, j);
      const Index fetched = i ? 0 : ahead;
      Vec<T> sums[Height][Count] = {};
      each_vector<T>(smaller(kDepth, p.k - k), [&](Index at, Index lanes) SG_INLINED {
#pragma GCC unroll 4
        for (int n = 0; n < Count; ++n) {
          const S* const column = b.data + n * b.column_stride + at;
          __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(column) + fetched));
          const Vec<T> right = load(column, lanes);
#pragma GCC unroll 4
          for (int r = 0; r < Height; ++r)
            sums[r][n] += load(a.data + r * a.row_stride + at, lanes) * right;
        }
      });
#pragma GCC unroll 4
      for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 4
        for (int n = 0; n < Count; ++n)
          *p.c.from(i + r, j + n).data += joined<T, Sum<T>>(sums[r][n]);
      }
    }
    if constexpr (Height > 1) dot_rows<Height / 2, Count>(p, i, j, k, ahead);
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
