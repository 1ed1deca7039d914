// Trigonometric and hyperbolic functions of a vector, and their inverses. Each polynomial is the
// Chebyshev interpolant, written in powers, of the function that its comment names.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Trigonometry : Math<T> {
  using M = Math<T>;
  using V = Vec<T>;

  static SG_INLINE V asin(V x) {
    const V near = arc(M::abs(x));
    return M::with_sign_of(M::abs(x) > T(0.5) ? kHalfPi - T(2) * near : near, x);
  }

  static SG_INLINE V acos(V x) {
    const V near = M::with_sign_of(arc(M::abs(x)), x);
    return M::abs(x) > T(0.5) ? (x < T(0) ? M::of(2 * kHalfPi) : V{}) + T(2) * near
                              : kHalfPi - near;
  }

  static SG_INLINE V atan(V x) {
    const V a = M::abs(x), near = atan_to_one(a > T(1) ? T(1) / a : a);
    return M::with_sign_of(a > T(1) ? kHalfPi - near : near, x);
  }

  static SG_INLINE V atan2(V y, V x) {
    const V a = M::abs(y), b = M::abs(x), ratio = (a > b ? b : a) / (a > b ? a : b);
    // Two zeros lie on the axis, and two infinities on the diagonal.
    const V near = atan_to_one(a != b ? ratio : a == T(0) ? a : M::of(1));
    const V acute = a > b ? kHalfPi - near : near;
    return M::with_sign_of((Bits<T>)x < 0 ? 2 * kHalfPi - acute : acute, y);
  }

  static SG_INLINE V hypot(V a, V b) {
    const V scale = M::inverse_scale(M::larger(M::abs(a), M::abs(b)));
    const auto is_infinite = (M::abs(a) == M::kInfinity) | (M::abs(b) == M::kInfinity);
    return is_infinite ? M::of(M::kInfinity) : length(a * scale, b * scale) / scale;
  }

  // a / hypot(a, b), and 0 at the origin.
  static SG_INLINE V hypot_slope(V a, V b) {
    a = finite(a), b = finite(b);
    const V scale = M::inverse_scale(M::larger(M::abs(a), M::abs(b)));
    const V scaled_length = length(a * scale, b * scale);
    return scaled_length == T(0) ? V{} : a * scale / scaled_length;
  }

  // Both start from exp(|x|) / 2, which is finite a little further than exp(|x|) is.
  static SG_INLINE V cosh(V x) {
    const auto e = M::reduce(M::at_most(M::abs(x), M::kLargestPower + 1));
    const V half = M::scaled(e.rest + T(1), e.n - 1);
    return half + T(0.25) / half;
  }

  static SG_INLINE V sinh(V x) {
    const auto e = M::reduce(M::at_most(M::abs(x), M::kLargestPower + 1));
    const V half = M::scaled(e.rest + T(1), e.n - 1);
    const V scale = M::two_to(e.n), expm1 = scale * e.rest + (scale - T(1));
    const V near = expm1 - expm1 * expm1 / (T(4) * half);
    return M::with_sign_of(M::abs(x) >= T(1) ? half - T(0.25) / half : near, x);
  }

  static SG_INLINE V asinh(V x) {
    const V a = M::abs(x), near = a + a * a / (T(1) + M::sqrt(a * a + T(1)));
    return M::with_sign_of(log1p_or_log_of_twice(near, a), x);
  }

  static SG_INLINE V asinh_slope(V x) {
    return T(1) / (M::abs(x) > kFar ? M::abs(x) : M::sqrt(x * x + T(1)));
  }

  static SG_INLINE V acosh(V x) {
    const V t = x - T(1);
    return x < T(1) ? M::of(__builtin_nan(""))
                    : log1p_or_log_of_twice(t + M::sqrt(t * (t + T(2))), x);
  }

  static SG_INLINE V atanh(V x) {
    const V a = M::abs(x);
    return M::with_sign_of(T(0.5) * M::log1p((a + a) / (T(1) - a)), x);
  }

  // 1 - x^2, in a form that keeps its digits near 1 and -1.
  static SG_INLINE V one_minus_square(V x) { return (T(1) - x) * (T(1) + x); }

 private:
  static constexpr T kHalfPi = 1.5707963267948966;
  static constexpr T kFar = 0x1p30;  // beyond it, 1 is nothing beside x^2, which may overflow

  static SG_INLINE V finite(V x) {
    constexpr double kLargest = kSingle<T> ? __FLT_MAX__ : __DBL_MAX__;
    return M::at_least(M::at_most(x, kLargest), -kLargest);
  }

  static SG_INLINE V length(V a, V b) { return M::sqrt(a * a + b * b); }

  static SG_INLINE V log1p_or_log_of_twice(V near, V x) {
    return M::log1p(x > kFar ? x - T(1) : near) + (x > kFar ? M::of(0.69314718055994531) : V{});
  }

  // asin(a) up to 1/2, and acos(a) / 2 beyond, which is asin(sqrt((1 - a) / 2)).
  static SG_INLINE V arc(V a) {
    const V square = a > T(0.5) ? T(0.5) - T(0.5) * a : a * a;
    const V sine = a > T(0.5) ? M::sqrt(square) : a;
    // (asin(s) - s) / s^3, in s^2
    constexpr float kSingles[] = {0.16666666f,  0.07500094f,  0.044599403f,
                                  0.031100662f, 0.017149238f, 0.033690847f};
    constexpr double kDoubles[] = {
        0.16666666666666669, 0.07499999999998433,  0.04464285714635543,  0.030381944138531247,
        0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
        0.01032281435018578, 0.005457506718640358, 0.01740087944269402,  -0.014851887071247204,
        0.028757851367421566};
    return sine + sine * square * M::either_polynomial(kSingles, kDoubles, square);
  }

  static SG_INLINE V atan_to_one(V t) {
    // (atan(t) - t) / t^3, in t^2
    constexpr float kSingles[] = {-0.33333334f,  0.1999995f,   -0.14284004f,  0.11088262f,
                                  -0.08931827f,  0.070319146f, -0.048960514f, 0.026305001f,
                                  -0.009144629f, 0.0014886919f};
    constexpr double kDoubles[] = {
        -0.3333333333333333,    0.19999999999999554,  -0.14285714285648404,   0.11111111107234799,
        -0.09090908969557403,   0.07692305354678655,  -0.06666636435777692,   0.05882074956371294,
        -0.05261265735709454,   0.04752086773576656,  -0.04308119655330471,   0.03872640214042632,
        -0.033750132001619734,  0.027567942297344678, -0.020238706986393514,  0.012756172907694298,
        -0.006575683344151699,  0.002622977891906089, -0.0007518472526973822, 0.0001368724853148122,
        -1.1832505417555692e-05};
    return t + t * (t * t) * M::either_polynomial(kSingles, kDoubles, t * t);
  }
};

}  // namespace sg::SG_ISA
