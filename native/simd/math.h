// Elementary functions of a vector. All keep infinities, NaN and subnormal numbers.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

template <class T>
struct Math {
  using V = Vec<T>;
  using I = Bits<T>;
  using Unsigned = Like<std::conditional_t<kSingle<T>, std::uint32_t, std::uint64_t>, T>;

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
  static SG_INLINE V abs(V x) { return (V)((I)x & ~(I)of(-0.0)); }
  static SG_INLINE V with_sign_of(V magnitude, V x) { return (V)((I)magnitude | sign_bit(x)); }
  // Each is one instruction on x86, which gives `b` if either is a NaN.
  static SG_INLINE V larger(V a, V b) {
#if defined(__AVX512F__)
    if constexpr (kSingle<T>) return _mm512_maskz_max_ps(0xffff, a, b);
    else return _mm512_maskz_max_pd(0xff, a, b);
#elif defined(__AVX2__)
    if constexpr (kSingle<T>) return _mm256_max_ps(a, b);
    else return _mm256_max_pd(a, b);
#endif
    return a > b ? a : b;
  }
  static SG_INLINE V lesser(V a, V b) {
#if defined(__AVX512F__)
    if constexpr (kSingle<T>) return _mm512_maskz_min_ps(0xffff, a, b);
    else return _mm512_maskz_min_pd(0xff, a, b);
#elif defined(__AVX2__)
    if constexpr (kSingle<T>) return _mm256_min_ps(a, b);
    else return _mm256_min_pd(a, b);
#endif
    return a < b ? a : b;
  }
  static SG_INLINE V at_least(V x, double limit) { return larger(of(limit), x); }
  static SG_INLINE V at_most(V x, double limit) { return lesser(of(limit), x); }
  static SG_INLINE V maximum(V a, V b) { return ((a > b) | (a != a)) ? a : b; }
  static SG_INLINE V minimum(V a, V b) { return ((a < b) | (a != a)) ? a : b; }

  static SG_INLINE V sqrt(V x) {
    for (int i = 0; i < kLanes<T>; ++i) {  // the compiler makes one instruction of this
      x[i] = kSingle<T> ? __builtin_sqrtf(x[i]) : __builtin_sqrt(x[i]);
    }
    return x;
  }

  // To the nearest integer, and ties to the even one.
  static SG_INLINE V round(V x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (kSingle<T>) return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT);
#endif
    constexpr T kWhole = T(1ll << kMantissaBits);
    return abs(x) < kWhole ? with_sign_of(abs(x) + kWhole - kWhole, x) : x;
  }
  static SG_INLINE V floor(V x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (kSingle<T>) return _mm256_floor_ps(x);
#endif
    return round(x) > x ? round(x) - T(1) : round(x);
  }

  // The normal power of two that brings |x| nearest to [1, 2). Scaling by it rounds nothing.
  static SG_INLINE V inverse_scale(V x) {
    const V size = at_most(at_least(abs(x), kSmallestNormal<T>), 1 / kSmallestNormal<T>);
    return (V)((I)of(1) + (I)of(1) - ((I)size & (I)of(kInfinity)));
  }

  static SG_INLINE V pow(V x, V y) {
    V result = y == T(2) ? x * x : x * x * x;
    I left = (y != T(2)) & (y != T(3));
    if (!any<T>(left)) return result;
    if constexpr (kSingle<T>) {
      const I ordinary = left & (x > T(0)) & (x < kInfinity) & (abs(y) < kInfinity);
      result = ordinary ? power_in_f64(ordinary ? x : of(1), ordinary ? y : V{}) : result;
      left &= ~ordinary;
    }
    for (int i = 0, some = any<T>(left); some && i < kLanes<T>; ++i) {
      if (left[i]) result[i] = kSingle<T> ? ::powf(x[i], y[i]) : ::pow(x[i], y[i]);
    }
    return result;
  }

  static SG_INLINE V exp(V x) {
    const Reduced e = reduce(at_least(at_most(x, kLargestPower), kSmallestPower));
    return scaled(e.rest + T(1), e.n);
  }

  // For x <= 0. The scale is raised on the way, since alone it may be subnormal.
  static SG_INLINE V exp_of_negative(V x) {
    const Reduced e = reduce(at_least(x, kSmallestPower));
#if defined(__AVX512F__)
    if constexpr (kSingle<T>) return _mm512_maskz_scalef_ps(0xffff, e.rest + T(1), e.power);
#endif
    const V scale = two_to(e.n + 64);
    return (e.rest * scale + scale) * T(0x1p-64);
  }

  static SG_INLINE V exp2(V x) {
    x = at_least(at_most(x, kBias + 2), -kBias - kMantissaBits - 2);
    const V shifted = x + kRounder;
    const V rest = expm1_near_zero((x - (shifted - kRounder)) * T(0.69314718055994531));
    return scaled(rest + T(1), exponent_in(shifted));
  }

  static SG_INLINE V expm1(V x) {
    const Reduced e = reduce(at_least(at_most(x, kLargestPower), -40));
    const V scale = two_to(e.n), near = scale * e.rest + (scale - T(1));
    return x > T(40) ? scaled(e.rest + T(1), e.n) : x == T(0) ? x : near;
  }

  static SG_INLINE V log(V x) {
    const auto [m, exponent] = factored(x);
    return or_edge_of_log(exponent * kLn2High + log_near_one(m, exponent * kLn2Low), x);
  }

  // Exact at powers of two.
  static SG_INLINE V log2(V x) {
    const V near = log(x) * T(1.4426950408889634), whole = round(near);
    return exp2(whole) == x ? whole : near;
  }

  // Exact at powers of ten. The first part of log10(2) is short, as that of ln 2 is.
  static SG_INLINE V log10(V x) {
    constexpr T kHigh = 0x1.344p-2, kLow = 4.6050389811952137e-6;
    const auto [m, exponent] = factored(x);
    const V rest = log_near_one(m, V{}) * T(0.43429448190325183);
    return or_edge_of_log(exponent * kHigh + (exponent * kLow + rest), x);
  }

  // The second term restores what 1 + x rounded away.
  static SG_INLINE V log1p(V x) {
    const V sum = x + T(1), lost = (x - (sum - T(1))) / sum;
    return x == T(0) ? x : log(sum) + (lost == lost ? lost : V{});
  }

  // sin(x + quarters * pi / 2)
  static SG_INLINE V sine(V x, int quarters) {
    // pi / 2 in parts, of which the first three are short enough for exact products with n.
    constexpr T kParts[] = {kSingle<T> ? 0x1.92p+0 : 0x1.921fb544p+0,
                            kSingle<T> ? 0x1.fb4p-12 : 0x1.0b4611a6p-34,
                            kSingle<T> ? 0x1.444p-24 : 0x1.3198a2ep-69,
                            T(kSingle<T> ? 0x1.68c234c4c6629p-39 : 0x1.b839a252049c1p-104)};
    const V shifted = x * T(0.63661977236758134) + kRounder, n = shifted - kRounder;
    const V r = x - n * kParts[0] - n * kParts[1] - n * kParts[2] - n * kParts[3], square = r * r;

    V odd = of(1), even = of(1);  // Taylor's series, less their first factors
#pragma GCC unroll 16
    for (int k = kSingle<T> ? 10 : 16; k > 2; k -= 2) {
      odd = T(1) - odd * (square * T(1.0 / (k * (k + 1))));
      even = T(1) - even * (square * T(1.0 / (k * (k - 1))));
    }
    const I turn = (I)shifted + quarters;
    const V value =
        turn & 1 ? T(1) - square * T(0.5) * even : r * (T(1) - square * odd * T(1.0 / 6));
    V result = turn & 2 ? -value : value;

    const I far = abs(x) > T(kSingle<T> ? 8192 : 1e6);
    for (int i = 0, some = any<T>(far); some && i < kLanes<T>; ++i) {
      if (far[i]) result[i] = quarters ? ::cos(double(x[i])) : ::sin(double(x[i]));
    }
    return result;
  }

  static SG_INLINE V tanh(V x) {
    const Reduced e = reduce(at_most(T(2) * abs(x), 40));
    const V scale = two_to(e.n), expm1 = scale * e.rest + (scale - T(1));
    return with_sign_of(expm1 / (expm1 + T(2)), x);
  }

  static SG_INLINE V sigmoid(V x) {
    const V e = exp_of_negative(-abs(x));
    return (x < T(0) ? e : of(1)) / (e + T(1));
  }

  // exp(x^2) erfc(x), for x from 0 to where erfc underflows. The polynomials, here and in `erf`,
  // are Chebyshev interpolants written in powers.
  static SG_INLINE V scaled_erfc(V x) {
    constexpr T kCentre = kSingle<T> ? 2 : 4;
    const V t = T(1) / (x + kCentre), u = (x - kCentre) * t;
    if constexpr (kSingle<T>) {
      constexpr T kTerms[] = {1.02158276f,    -0.687160831f,    0.279469171f,
                              -0.0364375123f, -0.0214816647f,   0.00644733759f,
                              0.00298008425f, -0.000767410666f, -0.000468850040f};
      return t * polynomial(kTerms, u);
    } else {
      constexpr T kTerms[] = {
          1.0959956610004911,      -0.97654872908088196,    0.77320870226524475,
          -0.54085383131323582,    0.33085158787759568,     -0.17401093724007290,
          0.076381514918143205,    -0.026370053335044290,   0.0061120555603100948,
          -0.00028095894235236436, -0.00045505209422397328, 0.00017681340298725464,
          -3.6373673231797127e-6,  -1.8863471119694954e-5,  4.6993474385261995e-6,
          1.4310763508529521e-6,   -8.5248443324575125e-7,  -8.6405698317014342e-8,
          1.2770365612890532e-7,   1.0257167711219558e-8,   -1.5053200120204316e-8,
          -3.2744015103629461e-9};
      return t * polynomial(kTerms, u);
    }
  }

  static SG_INLINE V erf(V x) {
    const V a = at_most(abs(x), 6), square = a * a;
    V near;  // erf(x) / x, in x^2
    if constexpr (kSingle<T>) {
      constexpr T kTerms[] = {1.12837911f,    -0.37612626f,    0.112835944f,   -0.0268542115f,
                              0.00518908724f, -0.00080168643f, 7.87587487e-05f};
      near = polynomial(kTerms, square);
    } else {
      constexpr T kTerms[] = {
          1.1283791670955126,     -0.37612638903183540,   0.11283791670945006,
          -0.026866170643237770,  0.0052239776071164227,  -0.00085483259753896921,
          0.00012055294904839708, -1.4924736907419660e-5, 1.6447424703317362e-6,
          -1.6208483801871706e-7, 1.3720064546777686e-8,  -7.7958988270021422e-10};
      near = polynomial(kTerms, square);
    }
    return with_sign_of(a < T(1) ? a * near : T(1) - exp_of_negative(-square) * scaled_erfc(a), x);
  }

 protected:
  static constexpr T kLargestPower = kSingle<T> ? 89 : 710;  // exp is infinite or 0 beyond these
  static constexpr T kSmallestPower = kSingle<T> ? -104 : -746;

  // |x| = m 2^exponent, with m between the square roots of 1/2 and 2.
  struct Factors {
    V m, exponent;
  };

  static SG_INLINE Factors factored(V x) {
    const I tiny = abs(x) < T(kSingle<T> ? 0x1p-126 : 0x1p-1022);
    const I bits = (I)(tiny ? abs(x) * T(0x1p60) : abs(x));
    const I n = (bits - (I)of(0.70710678118654752)) >> kMantissaBits;
    return {(V)(bits - (I)((Unsigned)n << kMantissaBits)),
            (V)(n + (I)of(kRounder)) - kRounder - (tiny ? of(60) : V{})};
  }

  // log(m) + small, where log m = 2 atanh(s) = 2s (1 + s^2/3 + s^4/5 + ...)
  static SG_INLINE V log_near_one(V m, V small) {
    const V s = (m - T(1)) / (m + T(1)), square = s * s;
    V series{};
#pragma GCC unroll 16
    for (int k = kSingle<T> ? 9 : 21; k >= 3; k -= 2) series = (series + T(2.0 / k)) * square;
    return T(2) * s + (s * series + small);
  }

  static SG_INLINE V or_edge_of_log(V logarithm, V x) {
    const V special = x == T(0) ? of(-kInfinity) : x < T(0) ? of(__builtin_nan("")) : x;
    return ((x > T(0)) & (x < kInfinity)) ? logarithm : special;
  }

  // For f32. In f64, the error of the logarithm is too small to show in the power.
  static SG_INLINE V power_in_f64(V x, V y) {
    using Wide = Like<double, T>;
    constexpr double kAtanh[] = {2, 2 / 3.0, 2 / 5.0, 2 / 7.0, 2 / 9.0, 2 / 11.0, 2 / 13.0};
    constexpr double kExp[] = {1,         1,         1 / 2.0,    1 / 6.0,    1 / 24.0,
                               1 / 120.0, 1 / 720.0, 1 / 5040.0, 1 / 40320.0};
    const auto wide = [](V v) SG_INLINED { return __builtin_convertvector(v, Wide); };
    const Factors factors = factored(x);
    const Wide m = wide(factors.m), s = (m - 1) / (m + 1);
    const Wide logarithm = polynomial(kAtanh, s * s);
    const Wide t = wide(y) * (wide(factors.exponent) + s * logarithm * 1.4426950408889634);
    const V rough = __builtin_convertvector(t, V),
            shifted = at_least(at_most(rough, 200), -200) + kRounder;
    const Wide power = polynomial(kExp, (t - wide(shifted - kRounder)) * 0.69314718055994531);
    return scaled(abs(rough) < T(200) ? __builtin_convertvector(power, V) : of(1),
                  exponent_in(shifted));
  }

  // exp(x) = 2^n (1 + rest)
  struct Reduced {
    I n;
    V rest, power;  // the second is n again
  };

  static SG_INLINE Reduced reduce(V x) {
    const V shifted = x * T(1.4426950408889634) + kRounder, n = shifted - kRounder;
    return {exponent_in(shifted), expm1_near_zero(x - n * kLn2High - n * kLn2Low), n};
  }

  // A NaN has no exponent to speak of; it travels in `rest`.
  static SG_INLINE I exponent_in(V shifted) {
    return ((I)shifted - (I)of(kRounder)) & (shifted == shifted);
  }

  // Taylor's series, for |r| <= ln(2) / 2.
  static SG_INLINE V expm1_near_zero(V r) {
    constexpr T kTerms[] = {1 / 2.0, 1 / 6.0, 1 / 24.0, 1 / 120.0, 1 / 720.0, 1 / 5040.0};
    constexpr T kFurther[] = {1 / 40320.0,    1 / 362880.0,    1 / 3628800.0,
                              1 / 39916800.0, 1 / 479001600.0, 1 / 6227020800.0};
    const V square = r * r, series = polynomial(kTerms, r);
    if constexpr (kSingle<T>) return series * square + r;
    else return (series + square * square * square * polynomial(kFurther, r)) * square + r;
  }

  static SG_INLINE V two_to(I n) { return (V)((n + kBias) << kMantissaBits); }

  // x 2^n. The power is applied in halves, since alone it may overflow or be subnormal.
  static SG_INLINE V scaled(V x, I n) { return x * two_to(n >> 1) * two_to(n - (n >> 1)); }

  // The higher terms are summed as the even and the odd ones, which halves the wait for them.
  template <class Number, int N, class Wide>
  static SG_INLINE Wide polynomial(const Number (&terms)[N], Wide x) {
    const Wide square = x * x;
    Wide halves[2];
    halves[(N - 1) % 2] = terms[N - 1] - Wide{};
    halves[N % 2] = terms[N - 2] - Wide{};
#pragma GCC unroll 32
    for (int k = N - 3; k > 0; --k) halves[k % 2] = halves[k % 2] * square + terms[k];
    return (halves[0] * x + halves[1]) * x + terms[0];
  }

  // With the terms that were fitted for T.
  template <int N, int K>
  static SG_INLINE V either_polynomial(const float (&singles)[N], const double (&doubles)[K], V x) {
    if constexpr (kSingle<T>) return polynomial(singles, x);
    else return polynomial(doubles, x);
  }
};

}  // namespace sg::SG_ISA
