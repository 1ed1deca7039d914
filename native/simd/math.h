// Elementary functions of a vector. All keep infinities, NaN and subnormal numbers.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

template <class T>
struct Math {
  using V = Vec<T>;
  using I = Bits<T>;

  static constexpr int kMantissaBits = kSingle<T> ? 23 : 52;
  static constexpr int kBias = kSingle<T> ? 127 : 1023;
  static constexpr T kInfinity = __builtin_inf();
  // Adding this rounds a small number to an integer, and leaves it in the low mantissa bits.
  static constexpr T kRounder = T(1.5) * T(1ll << kMantissaBits);
  // ln 2 in two parts. The first is short, so that its product with an exponent is exact.
  static constexpr T kLn2High = kSingle<T> ? 0x1.62e4p-1 : 0x1.62e42fee00000p-1;
  static constexpr T kLn2Low = kSingle<T> ? 0x1.7f7d1cf79abcap-20 : 0x1.a39ef35793c76p-33;

  static SG_INLINE V of(double x) { return splat<T>(T(x)); }
  static SG_INLINE I sign_bit(V x) { return (I)x & (I)of(-0.0); }
  static SG_INLINE V abs(V x) { return (V)((I)x ^ sign_bit(x)); }
  static SG_INLINE V with_sign_of(V magnitude, V x) { return (V)((I)magnitude | sign_bit(x)); }
  static SG_INLINE V at_most(V x, double limit) { return x > T(limit) ? of(limit) : x; }
  static SG_INLINE V at_least(V x, double limit) { return x < T(limit) ? of(limit) : x; }
  static SG_INLINE V maximum(V a, V b) { return ((a > b) | (a != a)) ? a : b; }
  static SG_INLINE V minimum(V a, V b) { return ((a < b) | (a != a)) ? a : b; }

  static SG_INLINE V sqrt(V x) {
    for (int i = 0; i < kLanes<T>; ++i) {  // the compiler makes one instruction of this
      x[i] = kSingle<T> ? __builtin_sqrtf(x[i]) : __builtin_sqrt(x[i]);
    }
    return x;
  }

  static SG_INLINE V pow(V x, V y) {
    for (int i = 0; i < kLanes<T>; ++i) {
      x[i] = y[i] == 2 ? x[i] * x[i] : kSingle<T> ? ::powf(x[i], y[i]) : ::pow(x[i], y[i]);
    }
    return x;
  }

  static SG_INLINE V exp(V x) {
    const Reduced e = reduce(at_least(at_most(x, kSingle<T> ? 89 : 710), kSingle<T> ? -104 : -746));
    // 2^n is applied in halves, since alone it may overflow or be subnormal.
    const I half = e.n >> 1;
    return (e.rest + T(1)) * two_to(half) * two_to(e.n - half);
  }

  static SG_INLINE V log(V x) {
    const I tiny = x < T(kSingle<T> ? 0x1p-126 : 0x1p-1022);
    const V normal = tiny ? x * T(0x1p60) : x;
    // x = m 2^n, with m between the square roots of 1/2 and 2.
    const I n = ((I)abs(normal) - (I)of(0.70710678118654752)) >> kMantissaBits;
    const V m = abs(normal) * two_to(-(n >> 1)) * two_to((n >> 1) - n);
    const V exponent = (V)(n + (I)of(kRounder)) - kRounder - (tiny ? of(60) : V{});

    // log m = 2 atanh(s) = 2s (1 + s^2/3 + s^4/5 + ...)
    const V s = (m - T(1)) / (m + T(1)), square = s * s;
    V series{};
#pragma GCC unroll 16
    for (int k = kSingle<T> ? 9 : 21; k >= 3; k -= 2) series = (series + T(2.0 / k)) * square;
    const V result = exponent * kLn2High + (T(2) * s + (s * series + exponent * kLn2Low));

    const V special = x == T(0) ? of(-kInfinity) : x < T(0) ? of(__builtin_nan("")) : x;
    return ((x > T(0)) & (x < kInfinity)) ? result : special;
  }

  // For x >= 0. The second term restores what 1 + x rounded away.
  static SG_INLINE V log1p(V x) {
    const V sum = x + T(1);
    return log(sum) + (x - (sum - T(1))) / sum;
  }

  static SG_INLINE V tanh(V x) {
    const Reduced e = reduce(at_most(T(2) * abs(x), 40));
    const V scale = two_to(e.n), expm1 = scale * e.rest + (scale - T(1));
    return with_sign_of(expm1 / (expm1 + T(2)), x);
  }

  static SG_INLINE V sigmoid(V x) {
    const V e = exp(-abs(x));
    return (x < T(0) ? e : of(1)) / (e + T(1));
  }

  static SG_INLINE V erf(V x) {
    if constexpr (kSingle<T>) {
      // Chebyshev interpolants, in powers: of erf(x) / x in x^2 for x in [0, 1], and of
      // log erfc(1 + t) for t in [0, 3].
      constexpr T kNear[] = {1.12837911f,    -0.37612626f,    0.112835944f,   -0.0268542115f,
                             0.00518908724f, -0.00080168643f, 7.87587487e-05f};
      constexpr T kFar[] = {-1.84960556f,    -2.63896775f,     -0.84310472f,
                            -0.041575741f,   0.0100778081f,    -0.00205430086f,
                            0.000320239575f, -3.29608301e-05f, 1.6371514e-06f};
      const V a = at_most(abs(x), 4);
      const V far = T(1) - exp(polynomial(kFar, a - T(1)));
      return with_sign_of(a < T(1) ? a * polynomial(kNear, a * a) : far, x);
    } else {
      for (int i = 0; i < kLanes<T>; ++i) x[i] = ::erf(x[i]);
      return x;
    }
  }

 private:
  // exp(x) = 2^n (1 + rest)
  struct Reduced {
    I n;
    V rest;
  };

  static SG_INLINE Reduced reduce(V x) {
    const V shifted = x * T(1.4426950408889634) + kRounder, n = shifted - kRounder;
    const V r = x - n * kLn2High - n * kLn2Low;

    // Taylor's series of exp(r) - 1, for |r| <= ln(2) / 2.
    constexpr int kDegree = kSingle<T> ? 7 : 13;
    double coefficient = kSingle<T> ? 1 / 5040.0 : 1 / 6227020800.0;
    V series = of(coefficient);
#pragma GCC unroll 16
    for (int k = kDegree; k > 2; --k) series = series * r + T(coefficient *= k);

    // A NaN has no exponent to speak of; it travels in `rest`.
    return {((I)shifted - (I)of(kRounder)) & (x == x), series * r * r + r};
  }

  static SG_INLINE V two_to(I n) { return (V)((n + kBias) << kMantissaBits); }

  template <int N>
  static SG_INLINE V polynomial(const T (&coefficients)[N], V x) {
    V result = splat(coefficients[N - 1]);
#pragma GCC unroll 16
    for (int k = N - 2; k >= 0; --k) result = result * x + coefficients[k];
    return result;
  }
};

}  // namespace sg::SG_ISA
