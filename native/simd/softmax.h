// One row of softmax, and of the functions built on it. Each shifts by the row's maximum,
// so that no exponential overflows.
#pragma once

#include "simd/reduce.h"

namespace sg::SG_ISA {

template <class T>
struct Softmax {
  static void probabilities(const T* x, T* out, Index count) { scaled(x, count, 1, 0, out); }

  static void logarithms(const T* x, T* out, Index count) {
    const T top = reduce_run<T, Max<T>>(x, count), offset = log_sum_exp(x, count, top);
    each_vector<T>(count, [=](Index i, Index lanes) {
      store<T>(out + i, load(x + i, lanes) - top - offset, lanes);
    });
  }

  static T cross_entropy(const T* x, Index count, Index label, T smoothing) {
    const T top = reduce_run<T, Max<T>>(x, count);
    T gap = top - x[label];
    if (smoothing > 0) {
      const T gaps =
          fold<T, Sum<T>>(count, [=](Index i, Index lanes) { return top - load(x + i, lanes); });
      gap = (1 - smoothing) * gap + smoothing * gaps / count;
    }
    return gap + log_sum_exp(x, count, top);
  }

  static void cross_entropy_backward(const T* x, Index count, Index label, T smoothing, T scale,
                                     T* out) {
    scaled(x, count, scale, scale * smoothing / count, out);
    out[label] -= scale * (1 - smoothing);
  }

 private:
  static T log_sum_exp(const T* x, Index count, T top) {
    return ::log(double(fold<T, Sum<T>>(
        count, [=](Index i, Index lanes) { return Math<T>::exp(load(x + i, lanes) - top); })));
  }

  // out = scale * softmax(x) - offset
  static void scaled(const T* x, Index count, T scale, T offset, T* out) {
    const T top = reduce_run<T, Max<T>>(x, count);
    const T total = fold<T, Sum<T>>(count, [=](Index i, Index lanes) {
      const Vec<T> e = Math<T>::exp(load(x + i, lanes) - top);
      store<T>(out + i, e, lanes);
      return e;
    });
    const T factor = scale / total;
    each_vector<T>(count, [=](Index i, Index lanes) {
      store<T>(out + i, load(out + i, lanes) * factor - offset, lanes);
    });
  }
};

}  // namespace sg::SG_ISA
