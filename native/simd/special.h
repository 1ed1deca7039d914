// Special functions of a vector. Each polynomial is the Chebyshev interpolant, written in powers,
// of the function that its comment names. A rare range is computed only if some lane is in it.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Special : Math<T> {
  using M = Math<T>;
  using V = Vec<T>;

  static SG_INLINE V logaddexp(V a, V b) {
    const V distance = a == b ? V{} : M::abs(a - b);  // also for two infinities
    return M::larger(a, b) + M::log1p(M::exp_of_negative(-distance));
  }

  // Near 1/2 the ratio would round away the digits of its small logarithm, so there it is log1p.
  static SG_INLINE V logit(V x) {
    const auto is_small = x < T(0.25);
    const V ratio = (is_small ? x : x + x - T(1)) / (T(1) - x);
    const V odds = is_small ? ratio : ratio + T(1);
    // What the sum lost counts only near 1/2, where 1 / odds is about 4 (1 - x)^2.
    const V lost = (ratio - (odds - T(1))) * (T(4) * (T(1) - x) * (T(1) - x));
    return M::log(odds) + ((is_small | (x == T(1))) ? V{} : lost);
  }

  static SG_INLINE V logit_backward(V g, V x) {
    const V variance = x * (T(1) - x);
    return variance < T(0) ? M::of(kNan) : g / variance;
  }

  static SG_INLINE V erfc(V x) {
    const V a = M::at_most(M::abs(x), kSingle<T> ? 10.5 : 27.5);
    // The rounding of a^2 would be magnified by exp, so the square is taken in two parts.
    const V head = (V)((Bits<T>)a & -(1 << (kSingle<T> ? 12 : 27)));
    const V shifted = a * a * T(-1.4426950408889634) + M::kRounder, n = shifted - M::kRounder;
    const V rest = -(head * head + n * M::kLn2High) - ((a - head) * (a + head) + n * M::kLn2Low);
    const V factor = M::scaled_erfc(a);
    const V tail = M::scaled(factor * M::expm1_near_zero(rest) + factor, M::exponent_in(shifted));
    return x == T(0) ? M::of(1) : x < T(0) ? T(2) - tail : tail;
  }

  static SG_INLINE V erfinv(V x) {
    const V w = -M::log((T(1) - x) * (T(1) + x));
    V ratio;
    {  // erfinv(x) / x, in w - 5/2, for w up to 5
      constexpr float kSingles[] = {1.5014094f,     0.24664028f,   -0.004177393f,   -0.0012527264f,
                                    0.00021834939f, -4.97242e-06f, -3.4639852e-06f, 4.6813136e-07f,
                                    2.3335968e-08f, -8.931926e-09f};
      constexpr double kDoubles[] = {
          1.501409351110792,       0.246640276744167,       -0.004177317724382887,
          -0.0012527079078109066,  0.00021825026433935945,  -4.996079599279791e-06,
          -3.416619584862394e-06,  4.78725219198754e-07,    1.3416788811913557e-08,
          -1.0861169521763927e-08, 9.073147838739175e-10,   1.1960729171935375e-10,
          -3.110795974484731e-11,  9.114669783363668e-13,   5.3717803411669e-13,
          -7.610626530191807e-14,  -3.177077584174987e-15,  1.8941456297431503e-15,
          -1.0138086192836234e-16, -2.6645648809770092e-17, 2.538203868845463e-18,
          1.64533799430872e-19};
      ratio = M::either_polynomial(kSingles, kDoubles, w - T(2.5));
    }
    if (any<T>(w > T(5))) {  // erfinv(x) / (x sqrt(w)), in 1 / sqrt(w) - 5/16, for w up to 36.1
      constexpr float kSingles[] = {0.9480114f, -0.18137911f, 0.19574594f, 0.81449556f,
                                    2.9093487f, 10.617992f,   -51.10333f,  -338.82886f,
                                    739.1773f,  7160.029f,    -7762.3813f, -78327.28f};
      constexpr double kDoubles[] = {
          0.9480114295028851,     -0.18137923957144472,   0.19572881866766553,
          0.8145504653350543,     2.921555228155533,      10.639329421991091,
          -54.41821111043795,     -348.9080511866886,     1176.3433295095701,
          8467.347110606128,      -38756.94776070863,     -141064.5462054369,
          1240914.2939912463,     17671.671924758517,     -28582113.400702458,
          96034566.61020738,      270905722.80596,        -3119767356.3776617,
          8863631971.863838,      20725183874.68933,      -428084943353.125,
          2054116689173.8306,     7466436829197.3125,     -95004049299598.11,
          -21488189155471.176,    2170647569655452.0,     -1243253447258949.5,
          -2.819218090530474e+16, 1.4851423368123564e+16, 1.6826931981719574e+17};
      const V root = M::sqrt(w), t = T(1) / root - T(0.3125);
      const V tail = root * M::either_polynomial(kSingles, kDoubles, t);
      ratio = w == M::kInfinity ? w : w > T(5) ? tail : ratio;
    }
    return x * ratio;
  }

  static SG_INLINE V lgamma(V x) {
    const auto is_reflected = x <= T(-0.5), is_small = M::abs(x) < T(0.5);
    const V a = M::abs(x), logarithm = M::log(a);
    // lgamma(y) (y + 2) / ((y - 1) (y - 2)), in u = (y - 2) / (y + 2), for y from 1/2 to 8
    constexpr float kSingles[] = {1.6911373f,  0.086060524f, 0.5907441f,  0.034833007f,
                                  0.36655164f, 0.017983189f, 0.26826242f, 0.010533929f,
                                  0.19771525f, 0.009082536f, 0.25553563f, -0.0009423631f,
                                  -0.1174294f, 0.013001483f, 0.51683015f};
    constexpr double kDoubles[] = {
        1.6911373403938685,   0.08606051360420582,     0.5907437265685908,  0.03483377778375248,
        0.36658601837930077,  0.01796045632194264,     0.2672533561749745,  0.010824320436179249,
        0.21055781624382858,  0.00722253913138331,     0.17378703730133918, 0.00516168836135459,
        0.1479319971194097,   0.0038728020599434424,   0.1294393958945307,  0.003019900788795055,
        0.10868342951587369,  0.0023577451798107393,   0.13900435964713012, 0.0023429872919074044,
        -0.08599734672629941, -0.00015791131744067935, 0.7165032341614166,  0.007778207194648865,
        -1.4993065667866077,  -0.014807751536887565,   2.7422308040159766,  0.02824023653956561,
        -2.725136937257931,   -0.027757889760297968,   1.4931009974112486,  0.015676623064306158};
    const V y = is_small ? x + T(1) : a, u = (y - T(2)) / (y + T(2));
    const V near = (is_small ? x : a - T(1)) * u * M::either_polynomial(kSingles, kDoubles, u);
    V result = (is_small ? near - logarithm : near) + T(0);  // which turns -0 into 0
    if (any<T>(a > kAsymptotic)) {
      const V series = bernoulli(a, [](int k) SG_INLINED { return k * (k - 1); }) / a;
      const V stirling = (a - T(0.5)) * (logarithm - T(1)) + (T(0.41893853320467274) + series);
      result = a > kAsymptotic ? stirling : result;
    }
    if (any<T>(is_reflected)) {
      const V sine = sin_pi(M::abs(x - M::round(x)));
      const V reflected = -M::log(a * sine * T(1 / kPi)) - result;
      result = is_reflected ? (sine > T(0) ? reflected : M::of(M::kInfinity)) : result;
    }
    return result;
  }

  static SG_INLINE V digamma(V x) {
    constexpr T kRoot = 1.4616321449683622;
    constexpr T kRootRest = kSingle<T> ? 1.2438149938918909e-8 : 9.549995429965697e-17;
    const auto is_reflected = x <= T(-0.5), is_small = M::abs(x) < T(0.5);
    // y digamma(y) / (y - root), in u = (y - 2) / (y + 2), for y from 1/2 to 8
    constexpr float kSingles[] = {1.570615f,   1.0553186f,  0.37148607f,   0.32112297f,
                                  0.22447154f, 0.18982655f, 0.15231957f,   0.13203618f,
                                  0.15410107f, 0.13943957f, -0.029567882f, -0.030894581f,
                                  0.28532234f, 0.26735333f};
    constexpr double kDoubles[] = {
        1.5706150772082106,    1.05531851695241,     0.3714925865885351,  0.32112913189056935,
        0.22418623987843495,   0.1895571564420894,   0.15691675891625553, 0.13637613220162026,
        0.11970041316712225,   0.10697565780314637,  0.09659320709313479, 0.08808603501745653,
        0.08092082386315486,   0.07485643952815156,  0.06995870578327995, 0.06541231731216737,
        0.05833583748847721,   0.054881621995561736, 0.07332227768025634, 0.07003724203437299,
        -0.043034415028682806, -0.04303234428062611, 0.3700850476570065,  0.3600189824771347,
        -0.7718319016824782,   -0.7530140578584396,  1.4136763405749067,  1.3775277765278546,
        -1.4043276084109206,   -1.3688704846216115,  0.7702177785257324,  0.7501106048723934};
    const V y = is_small ? x + T(1) : is_reflected ? T(1) - x : x, u = (y - T(2)) / (y + T(2));
    const V near = (y - kRoot - kRootRest) / y * M::either_polynomial(kSingles, kDoubles, u);
    V result = is_small ? near - T(1) / x : near;
    if (any<T>(y > kAsymptotic)) {
      const V series = bernoulli(y, [](int k) SG_INLINED { return k; });
      result = y > kAsymptotic ? M::log(y) - (T(0.5) + series / y) / y : result;
    }
    if (any<T>(is_reflected)) {
      const V offset = x - M::round(x), size = M::abs(offset);
      const V cotangent = sin_pi(T(0.5) - size) / M::with_sign_of(sin_pi(size), offset);
      result = is_reflected ? (size > T(0) ? result - T(kPi) * cotangent : M::of(kNan)) : result;
    }
    return result;
  }

  // The sum of 1 / (x + k)^2. Its first terms are added one by one, and a series gives the rest.
  static SG_INLINE V trigamma(V x) {
    constexpr int kTerms = kSingle<T> ? 4 : 10;
    const V y = x < T(0) ? T(1) - x : x, far = y + T(kTerms);
    const V series = bernoulli(far, [](int) SG_INLINED { return 1; });
    V result = (T(1) + (T(0.5) + series / far) / far) / far;
    for (int k = kTerms - 1; k >= 0; --k) result += T(1) / ((y + T(k)) * (y + T(k)));
    if (any<T>(x < T(0))) {
      const V ratio = T(kPi) / sin_pi(M::abs(x - M::round(x)));
      result = x < T(0) ? ratio * ratio - result : result;
    }
    return result;
  }

 private:
  static constexpr double kPi = 3.1415926535897932, kNan = __builtin_nan("");
  static constexpr T kAsymptotic = 8;

  // The sum of B(k) / (divisor(k) x^(k - 2)) for k = 2, 4, ..., where B are Bernoulli's numbers.
  template <class Divisor>
  static SG_INLINE V bernoulli(V x, Divisor divisor) {
    constexpr double kNumbers[] = {1 / 6.0,  -1 / 30.0,     1 / 42.0, -1 / 30.0,
                                   5 / 66.0, -691 / 2730.0, 7 / 6.0,  -3617 / 510.0};
    const V step = T(1) / (x * x);
    V total{};
#pragma GCC unroll 8
    for (int i = kSingle<T> ? 3 : 7; i >= 0; --i) {
      total = total * step + T(kNumbers[i] / divisor(2 * i + 2));
    }
    return total;
  }

  // sin(pi x), for x from 0 to 1/2.
  static SG_INLINE V sin_pi(V x) {
    // sin(pi x) / x, in x^2
    constexpr float kSingles[] = {3.1415927f, -5.1677103f, 2.5500774f, -0.5982904f, 0.07765591f};
    constexpr double kDoubles[] = {
        3.141592653589793,     -5.167712780049969,      2.5501640398773007,
        -0.5992645293189447,   0.0821458865731029,      -0.007370430505916944,
        0.0004662998161898394, -2.1903497074626018e-05, 7.697826768224191e-07};
    return x * M::either_polynomial(kSingles, kDoubles, x * x);
  }
};

}  // namespace sg::SG_ISA
