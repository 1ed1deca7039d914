// The elementwise functions, a line each. One named `f_backward` takes the output's gradient
// and whichever of input and output `f` saves, and gives the input's gradient.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Gelu {
  using M = Math<T>;
  using V = Vec<T>;

  // Beyond 40 either slope is 0 or 1, and its terms would overflow.
  static SG_INLINE V bounded(V x) { return M::at_least(M::at_most(x, 40), -40); }

  static SG_INLINE V cdf(V x) { return T(0.5) + T(0.5) * M::erf(x * T(0.70710678118654752)); }
  static SG_INLINE V slope(V x) {
    return cdf(x) + x * T(0.39894228040143268) * M::exp(T(-0.5) * x * x);
  }

  // (1 + tanh(u)) / 2 is sigmoid(2u).
  static constexpr T kTwiceScale = 1.5957691216057308, kCubic = 0.044715;
  static SG_INLINE V tanh_cdf(V x) { return M::sigmoid(kTwiceScale * (x + kCubic * x * x * x)); }
  static SG_INLINE V tanh_slope(V x) {
    const V s = tanh_cdf(x);
    return s + x * s * (T(1) - s) * kTwiceScale * (T(1) + 3 * kCubic * x * x);
  }
};

template <class T>
SG_INLINE Vec<T> silu_slope(Vec<T> x) {
  const Vec<T> s = Math<T>::sigmoid(x);
  return s * (T(1) + x * (T(1) - s));
}

#define SG_LOOP(name, inputs, first, second, expression)                           \
  Elementwise<T> {                                                                 \
    #name, inputs, [](const T* as, const T* bs, T constant, T* out, Index count) { \
      each_vector<T>(count, [=](Index i, Index lanes) {                            \
        const Vec<T> first = load(as + i, lanes);                                  \
        [[maybe_unused]] const Vec<T> second = load(bs + i, lanes);                \
        store<T>(out + i, expression, lanes);                                      \
      });                                                                          \
    }                                                                              \
  }
#define SG_UNARY(name, x, expression) SG_LOOP(name, 1, x, unused, expression)
#define SG_BINARY(name, a, b, expression) SG_LOOP(name, 2, a, b, expression)

template <class T>
const Elementwise<T>* elementwise_loops() {
  using M = Math<T>;
  using V = Vec<T>;
  static const Elementwise<T> loops[] = {
      SG_BINARY(add, a, b, a + b),
      SG_BINARY(sub, a, b, a - b),
      SG_BINARY(mul, a, b, a * b),
      SG_BINARY(div, a, b, a / b),
      SG_BINARY(pow, a, b, M::pow(a, b)),
      SG_BINARY(maximum, a, b, M::maximum(a, b)),
      SG_BINARY(minimum, a, b, M::minimum(a, b)),

      SG_UNARY(copy, x, x),
      SG_UNARY(neg, x, -x),
      SG_UNARY(abs, x, M::abs(x)),
      SG_UNARY(square, x, x * x),
      SG_UNARY(sqrt, x, M::sqrt(x)),
      SG_UNARY(rsqrt, x, T(1) / M::sqrt(x)),
      SG_UNARY(reciprocal, x, T(1) / x),
      SG_UNARY(exp, x, M::exp(x)),
      SG_UNARY(log, x, M::log(x)),
      SG_UNARY(erf, x, M::erf(x)),

      SG_UNARY(relu, x, M::at_least(x, 0)),
      SG_BINARY(relu_backward, g, y, y <= T(0) ? V{} : g),
      SG_UNARY(leaky_relu, x, x > T(0) ? x : x * constant),
      SG_BINARY(leaky_relu_backward, g, x, x > T(0) ? g : g * constant),
      SG_UNARY(tanh, x, M::tanh(x)),
      SG_BINARY(tanh_backward, g, y, g * (T(1) - y * y)),
      SG_UNARY(sigmoid, x, M::sigmoid(x)),
      SG_BINARY(sigmoid_backward, g, y, g * y * (T(1) - y)),
      SG_UNARY(silu, x, x * M::sigmoid(x)),
      SG_BINARY(silu_backward, g, x, g * silu_slope<T>(x)),
      SG_UNARY(softplus, x, M::at_least(x, 0) + M::log1p(M::exp(-M::abs(x)))),
      SG_BINARY(softplus_backward, g, x, g * M::sigmoid(x)),
      SG_UNARY(gelu, x, x * Gelu<T>::cdf(x)),
      SG_BINARY(gelu_backward, g, x, g * Gelu<T>::slope(Gelu<T>::bounded(x))),
      SG_UNARY(gelu_tanh, x, x * Gelu<T>::tanh_cdf(x)),
      SG_BINARY(gelu_tanh_backward, g, x, g * Gelu<T>::tanh_slope(Gelu<T>::bounded(x))),
      {},
  };
  return loops;
}

}  // namespace sg::SG_ISA
