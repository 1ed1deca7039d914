// One row of softmax, and of the functions built on it. Each shifts by the row's maximum,
// so that no exponential overflows.
#pragma once

#include "simd/reduce.h"

namespace sg::SG_ISA {

template <class T>
struct Softmax {
  static void probabilities(const T* x, T* out, Index count) { scaled(x, count, 1, 0, out); }

  static void logarithms(const T* x, T* out, Index count) {
    const T top = top_of(x, count), offset = log_sum_exp(x, count, top);
    each_vector<T>(count, [=](Index i, Index lanes) {
      store<T>(out + i, load(x + i, lanes) - top - offset, lanes);
    });
  }

  // These two take the result `y`.
  static void probabilities_backward(const T* grad, const T* y, T* out, Index count) {
    const T along = fold<T, Sum<T>>(
        count, [=](Index i, Index lanes) { return load(grad + i, lanes) * load(y + i, lanes); });
    each_vector<T>(count, [=](Index i, Index lanes) {
      store<T>(out + i, load(y + i, lanes) * (load(grad + i, lanes) - along), lanes);
    });
  }

  static void logarithms_backward(const T* grad, const T* y, T* out, Index count) {
    const T total = reduce_run<T, Sum<T>>(grad, count);
    each_vector<T>(count, [=](Index i, Index lanes) {
      store<T>(out + i, load(grad + i, lanes) - Math<T>::exp(load(y + i, lanes)) * total, lanes);
    });
  }

  static T cross_entropy(const T* x, Index count, Index label, T smoothing) {
    const T top = top_of(x, count);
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

  static SG_INLINE T top_of(const T* x, Index count) {
    return fold<T, Top>(count, [=](Index i, Index lanes) { return load(x + i, lanes); });
  }

  // Writes exp(x - top), and gives its sum.
  static SG_INLINE T exponentials(const T* x, Index count, T top, T* out) {
    return fold<T, Sum<T>>(count, [=](Index i, Index lanes) SG_INLINED {
      const Vec<T> e = Math<T>::exp_of_negative(load(x + i, lanes) - top);
      store<T>(out + i, e, lanes);
      return e;
    });
  }

 private:
  // A NaN may be passed over, which is quicker. Its exponential then spoils the whole row.
  struct Top : Max<T> {
    static SG_INLINE Vec<T> join(Vec<T> a, Vec<T> b) { return Math<T>::larger(a, b); }
  };

  static T log_sum_exp(const T* x, Index count, T top) {
    return ::log(double(fold<T, Sum<T>>(count, [=](Index i, Index lanes) SG_INLINED {
      return Math<T>::exp_of_negative(load(x + i, lanes) - top);
    })));
  }

  // out = scale * softmax(x) - offset
  static void scaled(const T* x, Index count, T scale, T offset, T* out) {
    const T top = top_of(x, count);
    const T factor = scale / exponentials(x, count, top, out);
    each_vector<T>(count, [=](Index i, Index lanes) {
      store<T>(out + i, load(out + i, lanes) * factor - offset, lanes);
    });
  }
};

}  // namespace sg::SG_ISA
