// Sums, maxima and minima, along a run of memory or down columns.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Sum {
  static constexpr T kIdentity = 0;
  static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return a + b; }
  static SG_INLINE T join(T a, T b) { return a + b; }
};

template <class T>
struct Max {
  static constexpr T kIdentity = -Math<T>::kInfinity;
  static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return Math<T>::maximum(a, b); }
  static SG_INLINE T join(T a, T b) { return a > b || a != a ? a : b; }
};

template <class T>
struct Min {
  static constexpr T kIdentity = Math<T>::kInfinity;
  static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return Math<T>::minimum(a, b); }
  static SG_INLINE T join(T a, T b) { return a < b || a != a ? a : b; }
};

// Reduces the first `count` elements of what read(offset, lanes) gives.
template <class T, class Op, class Read>
SG_INLINE T fold(Index count, Read read) {
  constexpr Index kStep = kLanes<T>;
  const Vec<T> identity = splat(Op::kIdentity);
  Vec<T> total = identity;

  Index i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {  // a small tree hides latency, and rounds less
    const Vec<T> left = Op::join(read(i, kStep), read(i + kStep, kStep));
    const Vec<T> right = Op::join(read(i + 2 * kStep, kStep), read(i + 3 * kStep, kStep));
    total = Op::join(total, Op::join(left, right));
  }
  for (; i < count; i += kStep) {
    const Index lanes = smaller(kStep, count - i);
    total = Op::join(total, first_lanes<T>(lanes) ? read(i, lanes) : identity);
  }

  T result = total[0];
  for (int lane = 1; lane < kStep; ++lane) result = Op::join(result, total[lane]);
  return result;
}

template <class T, class Op>
T reduce_run(const T* x, Index count) {
  return fold<T, Op>(count, [=](Index i, Index lanes) { return load(x + i, lanes); });
}

template <class T, class Op>
void reduce_columns(const T* x, Index rows, Index stride, T* out, Index count) {
  each_vector<T>(count, [=](Index j, Index lanes) {
    Vec<T> total = splat(Op::kIdentity);
    for (Index i = 0; i < rows; ++i) total = Op::join(total, load(x + i * stride + j, lanes));
    store<T>(out + j, total, lanes);
  });
}

template <class T, template <class> class Op>
constexpr Reduction<T> kReduction = {reduce_run<T, Op<T>>, reduce_columns<T, Op<T>>};

}  // namespace sg::SG_ISA
