// The elementwise functions, a line each. SG_BACKWARD(f, ...) defines `f_backward`, which takes the
// output's gradient and whichever of input and output `f` saves, and gives the input's gradient.
#pragma once

#include "simd/dropout.h"
#include "simd/math.h"
#include "simd/special.h"
#include "simd/trigonometry.h"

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

// The gate, tanh(softplus(x)), is n / (n + 2) for n = e (e + 2) and e = exp(x). From 22 it is 1.
template <class T>
SG_INLINE Vec<T> mish(Vec<T> x) {
  const Vec<T> e = Math<T>::exp(Math<T>::at_most(x, 22)), n = e * (e + T(2));
  return Math<T>::at_least(x, -kSaturated) * (n / (n + T(2)));
}

template <class T>
SG_INLINE Vec<T> mish_slope(Vec<T> x) {
  x = Math<T>::at_least(Math<T>::at_most(x, 22), -kSaturated);
  const Vec<T> e = Math<T>::exp(x), n = e * (e + T(2));
  return (n + T(4) * x * (e * (e + T(1)) / (n + T(2)))) / (n + T(2));
}

constexpr double kSeluScale = 1.0507009873554805, kSeluAlpha = 1.6732632423543772;

template <class T>
SG_INLINE Vec<T> elu(Vec<T> x, T alpha) {
  return x > T(0) ? x : alpha * Math<T>::expm1(x);
}

template <class T>
SG_INLINE Vec<T> elu_slope(Vec<T> x, T alpha) {
  return x > T(0) ? Math<T>::of(1) : alpha * Math<T>::exp_of_negative(-Math<T>::abs(x));
}

template <class T>
SG_INLINE Vec<T> relu6(Vec<T> x) {
  return Math<T>::at_most(Math<T>::at_least(x, 0), 6);
}

// What softplus has beyond ReLU.
template <class T>
SG_INLINE Vec<T> softplus_excess(Vec<T> x) {
  return Math<T>::log1p(Math<T>::exp_of_negative(-Math<T>::abs(x)));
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
  const Vec<T> shared = softplus_excess<T>(x), wrong = x < T(0) ? y : T(1) - y;
  return shared + (wrong == T(0) ? Vec<T>{} : wrong * M::abs(x));
}

// sigmoid(x) - y, in a form that keeps its digits where both are near 1.
template <class T>
SG_INLINE Vec<T> binary_cross_entropy_slope(Vec<T> x, Vec<T> y) {
  const Vec<T> tail = Math<T>::sigmoid(-Math<T>::abs(x));
  return x < T(0) ? tail - y : T(1) - y - tail;
}

// Two vectors at a time: one alone would leave the core waiting on its chain of operations.
// A long function has enough to do alone, and one copy of it compiles in a third of the time.
template <class T, int Inputs, bool IsLong, class Function>
SG_INLINE void apply(Operand<T> a, Operand<T> b, Operand<T> c, T* out, Index count,
                     Function function) {
  const auto at = [=](Index i, Index lanes) SG_INLINED {
    const auto read = [=](Operand<T> x) SG_INLINED { return load(x.data + (i & x.mask), lanes); };
    return function(read(a), read(Inputs > 1 ? b : a), read(Inputs > 2 ? c : a));
  };
  constexpr Index kStep = kLanes<T>;
  Index i = 0;
  if constexpr (!IsLong) {
    for (; i + 2 * kStep <= count; i += 2 * kStep) {
      const Vec<T> first = at(i, kStep), second = at(i + kStep, kStep);
      store<T>(out + i, first), store<T>(out + i + kStep, second);
    }
  }
  for (; i < count; i += kStep) store<T>(out + i, at(i, count - i), count - i);
}

#define SG_ANY_LOOP(is_long, name, inputs, truth, first, second, third, expression)               \
  Elementwise<T> {                                                                                \
    name, inputs, truth,                                                                          \
        [](Operand<T> as, Operand<T> bs, const Operand<T>& cs, T constant, T* out, Index count) { \
          apply<T, inputs, is_long>(as, bs, cs, out, count,                                       \
                                    [=](V first, V second, V third)                               \
                                        SG_INLINED -> V { return expression; });                  \
        }                                                                                         \
  }
#define SG_LOOP(...) SG_ANY_LOOP(false, __VA_ARGS__)
#define SG_LONG(name, x, expression) SG_ANY_LOOP(true, #name, 1, false, x, b_, c_, expression)
#define SG_UNARY(name, x, expression) SG_LOOP(#name, 1, false, x, b_, c_, expression)
#define SG_BINARY(name, a, b, expression) SG_LOOP(#name, 2, false, a, b, c_, expression)
#define SG_BACKWARD(name, g, x, product) SG_BINARY(name##_backward, g, x, absorbed<T>(product, g))
#define SG_TEST(name, inputs, test) SG_LOOP(name, inputs, true, a, b, c_, (test) ? M::of(1) : V{})

template <class T>
const Elementwise<T>* elementwise_loops() {
  using M = Math<T>;
  using Trig = Trigonometry<T>;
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
      SG_LOOP("lerp", 3, false, a, b, t, t < T(0.5) ? a + t * (b - a) : b - (T(1) - t) * (b - a)),
      SG_BINARY(lerp_by, a, b,
                constant < T(0.5) ? a + constant * (b - a) : b - (T(1) - constant) * (b - a)),
      SG_BINARY(copysign, a, b, M::with_sign_of(M::abs(a), b)),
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
      SG_UNARY(log10, x, M::log10(x)),
      SG_BACKWARD(log10, g, x, g * T(0.43429448190325183) / x),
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

      SG_LONG(tan, x, M::sine(x, 0) / M::sine(x, 1)),
      SG_BACKWARD(tan, g, y, g * (T(1) + y * y)),
      SG_UNARY(asin, x, Trig::asin(x)),
      SG_BACKWARD(asin, g, x, g / M::sqrt(Trig::one_minus_square(x))),
      SG_UNARY(acos, x, Trig::acos(x)),
      SG_BACKWARD(acos, g, x, -g / M::sqrt(Trig::one_minus_square(x))),
      SG_UNARY(atan, x, Trig::atan(x)),
      SG_BACKWARD(atan, g, x, g / (T(1) + x * x)),
      SG_BINARY(atan2, y, x, Trig::atan2(y, x)),
      SG_BINARY(hypot, a, b, Trig::hypot(a, b)),
      SG_BINARY(hypot_slope, a, b, Trig::hypot_slope(a, b)),
      SG_UNARY(sinh, x, Trig::sinh(x)),
      SG_UNARY(cosh, x, Trig::cosh(x)),
      SG_LONG(asinh, x, Trig::asinh(x)),
      SG_BACKWARD(asinh, g, x, g * Trig::asinh_slope(x)),
      SG_LONG(acosh, x, Trig::acosh(x)),
      SG_BACKWARD(acosh, g, x, g / (M::sqrt(x - T(1)) * M::sqrt(x + T(1)))),
      SG_LONG(atanh, x, Trig::atanh(x)),
      SG_BACKWARD(atanh, g, x, g / Trig::one_minus_square(x)),

      SG_LONG(erfc, x, Special<T>::erfc(x)),
      SG_BACKWARD(erfc, g, x, g * (M::exp_of_negative(-x * x) * T(-1.1283791670955126))),
      SG_LONG(erfinv, x, Special<T>::erfinv(x)),
      SG_BACKWARD(erfinv, g, y, g * (M::exp(y * y) * T(0.88622692545275801))),
      SG_LONG(lgamma, x, Special<T>::lgamma(x)),
      SG_LONG(digamma, x, Special<T>::digamma(x)),
      SG_LONG(trigamma, x, Special<T>::trigamma(x)),
      SG_UNARY(logit, x, Special<T>::logit(x)),
      SG_BACKWARD(logit, g, x, Special<T>::logit_backward(g, x)),
      SG_UNARY(clipped_logit, x,
               Special<T>::logit(M::at_most(M::at_least(x, constant), T(1) - constant))),
      SG_BACKWARD(clipped_logit, g, x,
                  ((x < constant) | (x > T(1) - constant)) ? V{} : g / (x * (T(1) - x))),
      SG_BINARY(logaddexp, a, b, Special<T>::logaddexp(a, b)),
      SG_BINARY(logaddexp_slope, a, b, M::sigmoid(a == -M::kInfinity ? a : a - b)),
      SG_BINARY(xlogy, a, b, ((a == T(0)) & (b == b)) ? V{} : a * M::log(b)),
      SG_BINARY(xlogy_log, a, b, ((a == T(0)) & (b <= T(0))) ? V{} : M::log(b)),
      SG_BINARY(xlogy_ratio, a, b, ((a == T(0)) & (b == T(0))) ? V{} : a / b),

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
      SG_UNARY(softplus, x, M::at_least(x, 0) + softplus_excess<T>(x)),
      SG_BACKWARD(softplus, g, x, g * M::sigmoid(x)),
      SG_LOOP(
          "scaled_softplus", 3, false, x, beta, limit,
          x * beta > limit ? x : (x * beta > T(0) ? x : V{}) + softplus_excess<T>(x * beta) / beta),
      SG_LOOP("scaled_softplus_slope", 3, false, x, beta, limit,
              x * beta > limit ? M::of(1) : M::sigmoid(x * beta)),
      SG_UNARY(log_sigmoid, x, -(M::at_least(-x, 0) + softplus_excess<T>(x))),
      SG_BACKWARD(log_sigmoid, g, x, g * M::sigmoid(-x)),
      SG_UNARY(elu, x, elu<T>(x, constant)),
      SG_BACKWARD(elu, g, x, g * elu_slope<T>(x, constant)),
      SG_UNARY(selu, x, T(kSeluScale) * elu<T>(x, kSeluAlpha)),
      SG_BACKWARD(selu, g, x, g * (T(kSeluScale) * elu_slope<T>(x, kSeluAlpha))),
      SG_UNARY(mish, x, mish<T>(x)),
      SG_BACKWARD(mish, g, x, g * mish_slope<T>(x)),
      SG_UNARY(relu6, x, relu6<T>(x)),
      SG_BINARY(relu6_backward, g, y, ((y <= T(0)) | (y >= T(6))) ? V{} : g),
      SG_UNARY(hardsigmoid, x, relu6<T>(x + T(3)) / T(6)),
      SG_BINARY(hardsigmoid_backward, g, x, M::abs(x) < T(3) ? g * T(1 / 6.0) : V{}),
      SG_UNARY(hardswish, x, M::at_least(x, -3) * (relu6<T>(x + T(3)) / T(6))),
      SG_BACKWARD(hardswish, g, x,
                  x <= T(-3)  ? V{}
                  : x >= T(3) ? g
                              : g * (x * T(1 / 3.0) + T(0.5))),
      SG_UNARY(gelu, x, M::at_least(x, -kSaturated) * Gelu<T>::cdf(x)),
      SG_BACKWARD(gelu, g, x, g * Gelu<T>::slope(Gelu<T>::bounded(x))),
      SG_UNARY(gelu_tanh, x, M::at_least(x, -kSaturated) * Gelu<T>::tanh_cdf(x)),
      SG_BACKWARD(gelu_tanh, g, x, g * Gelu<T>::tanh_slope(Gelu<T>::bounded(x))),

      SG_BINARY(squared_error, a, b, (a - b) * (a - b)),
      SG_BINARY(huber, a, b, huber<T>(a - b, constant)),
      SG_BINARY(kl, x, y, y == T(0) ? V{} : y * (M::log(y) - x)),
      SG_BINARY(bce, x, y, binary_cross_entropy<T>(x, y)),
      SG_BINARY(bce_slope, x, y, binary_cross_entropy_slope<T>(x, y)),
      SG_BINARY(binary_log_loss, p, y,
                (y - T(1)) * M::at_least(M::log1p(-p), -100) - y * M::at_least(M::log(p), -100)),
      SG_BINARY(binary_log_loss_slope, p, y, (p - y) / M::at_least(p * (T(1) - p), 1e-12)),
      {},
  };
  return loops;
}

}  // namespace sg::SG_ISA
