// The elementwise functions, a line each. SG_BACKWARD(f, ...) defines `f_backward`, which takes the
// output's gradient and whichever of input and output `f` saves, and gives the input's gradient.
#pragma once

#include "simd/dropout.h"
#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Gelu {
  using M = Math<T>;
  using V = Vec<T>;

  // Beyond 40 either slope is 0 or 1, and its terms would overflow.
  static SG_INLINE V bounded(V x) { return M::at_least(M::at_most(x, 40), -40); }

  // The normal distribution's lower tail and its density share one exponential.
  static SG_INLINE V bell(V x) { return M::exp_of_negative(T(-0.5) * x * x); }
  static SG_INLINE V cdf(V x) {
    const V distance = M::at_most(M::abs(x) * T(0.70710678118654752), kSingle<T> ? 10.5 : 27.5);
    const V tail = T(0.5) * bell(x) * M::scaled_erfc(distance);
    return x < T(0) ? tail : T(1) - tail;
  }
  static SG_INLINE V slope(V x) { return cdf(x) + x * T(0.39894228040143268) * bell(x); }

  // (1 + tanh(u)) / 2 is sigmoid(2u).
  static constexpr T kTwiceScale = 1.5957691216057308, kCubic = 0.044715;
  static SG_INLINE V tanh_cdf(V x) { return M::sigmoid(kTwiceScale * (x + kCubic * x * x * x)); }
  static SG_INLINE V tanh_slope(V x) {
    const V s = tanh_cdf(x);
    return s + x * s * (T(1) - s) * kTwiceScale * (T(1) + 3 * kCubic * x * x);
  }
};

// Beyond this the gate of SiLU or GELU is exactly 0 or 1, and an infinite factor beside it would
// give a NaN.
constexpr double kSaturated = 1000;

template <class T>
SG_INLINE Vec<T> silu_slope(Vec<T> x) {
  x = Math<T>::at_least(Math<T>::at_most(x, kSaturated), -kSaturated);
  const Vec<T> s = Math<T>::sigmoid(x);
  return s * (T(1) + x * (T(1) - s));
}

// With a slope of zero it is ReLU, also at -inf.
template <class T>
SG_INLINE Vec<T> leaked(Vec<T> x, Vec<T> slope) {
  return (slope == T(0) ? Math<T>::at_least(x, -1) : x) * slope;
}

// `value`, but zero where a gradient of zero has met something that is not finite in `product`.
template <class T>
SG_INLINE Vec<T> absorbed(Vec<T> value, Vec<T> g, Vec<T> product) {
  return ((g != T(0)) | (Math<T>::abs(product) < Math<T>::kInfinity)) ? value : Vec<T>{};
}

// The same for the product itself, which is zero or NaN wherever `g` is zero.
template <class T>
SG_INLINE Vec<T> absorbed(Vec<T> product, Vec<T> g) {
  return g == T(0) ? g : product;
}

template <class T>
SG_INLINE Vec<T> huber(Vec<T> error, T width) {
  const Vec<T> inner = Math<T>::at_least(Math<T>::at_most(error, width), -width);
  return inner * (error - T(0.5) * inner);
}

// A side that the target gives no chance counts for nothing, even if it is infinite.
template <class T>
SG_INLINE Vec<T> binary_cross_entropy(Vec<T> x, Vec<T> y) {
  using M = Math<T>;
  const Vec<T> shared = M::log1p(M::exp_of_negative(-M::abs(x))), wrong = x < T(0) ? y : T(1) - y;
  return shared + (wrong == T(0) ? Vec<T>{} : wrong * M::abs(x));
}

// sigmoid(x) - y, in a form that keeps its digits where both are near 1.
template <class T>
SG_INLINE Vec<T> binary_cross_entropy_slope(Vec<T> x, Vec<T> y) {
  const Vec<T> tail = Math<T>::sigmoid(-Math<T>::abs(x));
  return x < T(0) ? tail - y : T(1) - y - tail;
}

// Two vectors at a time: one alone would leave the core waiting on its chain of operations.
template <class T, int Inputs, class Function>
SG_INLINE void apply(Operand<T> a, Operand<T> b, Operand<T> c, T* out, Index count,
                     Function function) {
  const auto at = [=](Index i, Index lanes) SG_INLINED {
    const auto read = [=](Operand<T> x) SG_INLINED { return load(x.data + (i & x.mask), lanes); };
    return function(read(a), read(Inputs > 1 ? b : a), read(Inputs > 2 ? c : a));
  };
  constexpr Index kStep = kLanes<T>;
  Index i = 0;
  for (; i + 2 * kStep <= count; i += 2 * kStep) {
    const Vec<T> first = at(i, kStep), second = at(i + kStep, kStep);
    store<T>(out + i, first), store<T>(out + i + kStep, second);
  }
  for (; i < count; i += kStep) store<T>(out + i, at(i, count - i), count - i);
}

#define SG_LOOP(name, inputs, truth, first, second, third, expression)                            \
  Elementwise<T> {                                                                                \
    name, inputs, truth,                                                                          \
        [](Operand<T> as, Operand<T> bs, const Operand<T>& cs, T constant, T* out, Index count) { \
          apply<T, inputs>(as, bs, cs, out, count,                                                \
                           [=](V first, V second, V third)                                        \
                               SG_INLINED -> V { return expression; });                           \
        }                                                                                         \
  }
#define SG_UNARY(name, x, expression) SG_LOOP(#name, 1, false, x, b_, c_, expression)
#define SG_BINARY(name, a, b, expression) SG_LOOP(#name, 2, false, a, b, c_, expression)
#define SG_BACKWARD(name, g, x, product) SG_BINARY(name##_backward, g, x, absorbed<T>(product, g))
#define SG_TEST(name, inputs, test) SG_LOOP(name, inputs, true, a, b, c_, (test) ? M::of(1) : V{})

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
      SG_BINARY(blend, a, b, a * (T(1) - constant) + b * constant),
      SG_LOOP("clip", 3, false, x, low, high, M::minimum(M::maximum(x, low), high)),
      SG_BINARY(divided_or_zero, a, b, b == T(0) ? V{} : a / b),

      SG_LOOP("absorbed", 3, false, value, g, product, absorbed<T>(value, g, product)),
      SG_BACKWARD(mul, g, other, g * other),
      SG_BINARY(absorbing_mul, a, b, absorbed<T>(absorbed<T>(a * b, a), b)),
      SG_BACKWARD(dividend, g, b, g / b),
      SG_LOOP("divisor_backward", 3, false, g, b, y, absorbed<T>(-(g * y / b), g)),
      SG_LOOP("times_difference", 3, false, g, a, b, absorbed<T>(g * (a - b), g)),

      SG_LOOP("where", 3, false, condition, a, b, condition != T(0) ? a : b),

      SG_TEST("lt", 2, a < b),
      SG_TEST("le", 2, a <= b),
      SG_TEST("gt", 2, a > b),
      SG_TEST("ge", 2, a >= b),
      SG_TEST("eq", 2, a == b),
      SG_TEST("ne", 2, a != b),
      SG_TEST("isnan", 1, a != a),
      SG_TEST("isinf", 1, M::abs(a) == M::kInfinity),
      SG_TEST("isfinite", 1, M::abs(a) < M::kInfinity),

      SG_UNARY(identity, x, x),
      SG_UNARY(neg, x, -x),
      SG_UNARY(abs, x, M::abs(x)),
      SG_UNARY(square, x, x * x),
      SG_BACKWARD(square, g, x, g * (x + x)),
      SG_UNARY(sqrt, x, M::sqrt(x)),
      SG_BACKWARD(sqrt, g, y, g / (y + y)),
      SG_UNARY(rsqrt, x, T(1) / M::sqrt(x)),
      SG_BACKWARD(rsqrt, g, y, g * T(-0.5) * y * (y * y)),
      SG_UNARY(reciprocal, x, T(1) / x),
      SG_BACKWARD(reciprocal, g, y, -(g * y * y)),
      SG_UNARY(exp, x, M::exp(x)),
      SG_BACKWARD(exp, g, y, g * y),
      SG_UNARY(exp2, x, M::exp2(x)),
      SG_UNARY(expm1, x, M::expm1(x)),
      SG_UNARY(log, x, M::log(x)),
      SG_BACKWARD(log, g, x, g / x),
      SG_UNARY(log2, x, M::log2(x)),
      SG_UNARY(log1p, x, M::log1p(x)),
      SG_BACKWARD(log1p, g, x, g / (x + T(1))),
      SG_UNARY(sin, x, M::sine(x, 0)),
      SG_BACKWARD(sin, g, x, g * M::sine(x, 1)),
      SG_UNARY(cos, x, M::sine(x, 1)),
      SG_BACKWARD(cos, g, x, -(g * M::sine(x, 0))),
      SG_UNARY(erf, x, M::erf(x)),
      SG_UNARY(round, x, M::round(x)),
      SG_UNARY(floor, x, M::floor(x)),
      SG_UNARY(ceil, x, -M::floor(-x)),
      SG_UNARY(trunc, x, M::with_sign_of(M::floor(M::abs(x)), x)),
      SG_UNARY(inverse_scale, x, M::inverse_scale(x)),
      SG_UNARY(sign, x,
               x > T(0)   ? M::of(1)
               : x < T(0) ? M::of(-1)
                          : x + T(0)),

      SG_UNARY(relu, x, M::at_least(x, 0)),
      SG_BINARY(relu_backward, g, y, y <= T(0) ? V{} : g),
      SG_UNARY(leaky_relu, x, x > T(0) ? x : leaked<T>(x, splat(constant))),
      SG_BACKWARD(leaky_relu, g, x, x > T(0) ? g : g * constant),
      SG_LOOP("prelu", 3, false, y, x, slope, x > T(0) ? y : leaked<T>(y, slope)),
      SG_UNARY(tanh, x, M::tanh(x)),
      SG_BACKWARD(tanh, g, y, g * (T(1) - y * y)),
      SG_UNARY(sigmoid, x, M::sigmoid(x)),
      SG_BACKWARD(sigmoid, g, y, g * y * (T(1) - y)),
      SG_UNARY(silu, x, M::at_least(x, -kSaturated) * M::sigmoid(x)),
      SG_BACKWARD(silu, g, x, g * silu_slope<T>(x)),
      SG_UNARY(softplus, x, M::at_least(x, 0) + M::log1p(M::exp_of_negative(-M::abs(x)))),
      SG_BACKWARD(softplus, g, x, g * M::sigmoid(x)),
      SG_UNARY(gelu, x, M::at_least(x, -kSaturated) * Gelu<T>::cdf(x)),
      SG_BACKWARD(gelu, g, x, g * Gelu<T>::slope(Gelu<T>::bounded(x))),
      SG_UNARY(gelu_tanh, x, M::at_least(x, -kSaturated) * Gelu<T>::tanh_cdf(x)),
      SG_BACKWARD(gelu_tanh, g, x, g * Gelu<T>::tanh_slope(Gelu<T>::bounded(x))),

      SG_BINARY(squared_error, a, b, (a - b) * (a - b)),
      SG_BINARY(huber, a, b, huber<T>(a - b, constant)),
      SG_BINARY(kl, x, y, y == T(0) ? V{} : y * (M::log(y) - x)),
      SG_BINARY(bce, x, y, binary_cross_entropy<T>(x, y)),
      SG_BINARY(bce_slope, x, y, binary_cross_entropy_slope<T>(x, y)),
      {},
  };
  return loops;
}

}  // namespace sg::SG_ISA
