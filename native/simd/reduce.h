// Sums, maxima and minima, along a run of memory or down columns.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Sum {
  static constexpr T kIdentity = 0;
  static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return a + b; }
};

template <class T>
struct SumSizes : Sum<T> {
  static SG_INLINE Vec<T> term(Vec<T> x) { return Math<T>::abs(x); }
};

template <class T>
struct SumSquares : Sum<T> {
  static SG_INLINE Vec<T> term(Vec<T> x) { return x * x; }
};

// What a reduction joins for these elements: they themselves, unless it has a `term`.
template <class Op, class T>
SG_INLINE Vec<T> terms_at(const T* x, Index lanes) {
  if constexpr (requires { Op::term(Vec<T>{}); }) return Op::term(load(x, lanes));
  else return load(x, lanes);
}

template <class T>
struct Max {
  static constexpr T kIdentity = -Math<T>::kInfinity;
  static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return Math<T>::maximum(a, b); }
};

template <class T>
struct Min {
  static constexpr T kIdentity = Math<T>::kInfinity;
  static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return Math<T>::minimum(a, b); }
};

template <class T, class Op>
SG_INLINE T joined(Vec<T> v) {
  return across<kLanes<T> / 2>(v, [](Vec<T> a, Vec<T> b) { return Op::join(a, b); })[0];
}

// Reduces the first `count` elements of what read(offset, lanes) gives.
template <class T, class Op, class Read>
SG_INLINE T fold(Index count, Read read) {
  constexpr Index kStep = kLanes<T>;
  const Vec<T> identity = splat(Op::kIdentity);
  Vec<T> total = identity;

  Index i = 0;
  while (i + 4 * kStep <= count) {  // in stretches, so that no running sum grows long
    const Index end = smaller(count, i + 2048 * kStep);
    Vec<T> stretch = identity;
    for (; i + 4 * kStep <= end; i += 4 * kStep) {  // a small tree hides latency, and rounds less
      const Vec<T> left = Op::join(read(i, kStep), read(i + kStep, kStep));
      const Vec<T> right = Op::join(read(i + 2 * kStep, kStep), read(i + 3 * kStep, kStep));
      stretch = Op::join(stretch, Op::join(left, right));
    }
    total = Op::join(total, stretch);
  }
  for (; i + kStep <= count; i += kStep) total = Op::join(total, read(i, kStep));
  if (i < count) total = Op::join(total, first_lanes<T>(count - i) ? read(i, count - i) : identity);
  return joined<T, Op>(total);
}

template <class T, class Op>
T reduce_run(const T* x, Index count) {
  return fold<T, Op>(count, [=](Index i, Index lanes) { return terms_at<Op>(x + i, lanes); });
}

// Row after row, but a few at a time, so that memory is read nearly in order.
template <class T, class Op>
void reduce_columns(const T* x, Index rows, Index stride, T* out, Index count) {
  for (Index j = 0; j < count; ++j) out[j] = Op::kIdentity;
  Index i = 0;
  for (; i + 4 <= rows; i += 4) {
    each_vector<T>(count, [=](Index j, Index lanes) {
      const auto row = [=](Index n) { return terms_at<Op>(x + (i + n) * stride + j, lanes); };
      const Vec<T> two = Op::join(Op::join(load(out + j, lanes), row(0)), row(1));
      store<T>(out + j, Op::join(Op::join(two, row(2)), row(3)), lanes);
    });
  }
  for (; i < rows; ++i) {
    each_vector<T>(count, [=](Index j, Index lanes) {
      const Vec<T> row = terms_at<Op>(x + i * stride + j, lanes);
      store<T>(out + j, Op::join(load(out + j, lanes), row), lanes);
    });
  }
}

// In f64: the gradients that most need clipping have squares beyond f32.
template <class T>
double sum_of_squares(const T* x, Index count) {
  return fold<double, Sum<double>>(count, [=](Index i, Index lanes) {
    Like<T, double> narrow{};
    std::memcpy(&narrow, x + i, lanes * sizeof(T));
    const Vec<double> wide = __builtin_convertvector(narrow, Vec<double>);
    return wide * wide;
  });
}

template <class T, template <class> class Op>
constexpr Reduction<T> kReduction = {reduce_run<T, Op<T>>, reduce_columns<T, Op<T>>};

}  // namespace sg::SG_ISA
