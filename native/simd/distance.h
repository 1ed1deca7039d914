// The distances from one point to several others, and their gradient.
//
// Where the points have `squares`, the order is 2 and a matrix product does most of the work. Only
// the pairs that are too near for that are measured directly.
#pragma once

#include "simd/reduce.h"

namespace sg::SG_ISA {

template <class T>
struct Distance {
  using M = Math<T>;
  using V = Vec<T>;

  // With `squares`, `out` comes with the products of the centred points.
  static void row(const Points<T>& one, const Points<T>& given, T p, T* out) {
    const Points<T> others = given;
    const T* const point = one.data;
    const auto measure = [=](Index j) {
      out[j] = between(point, others.data + j * others.width, others.width, p);
    };
    if (p == 1 && others.width <= 4) return narrow_row(point, others, out);
    if (!others.squares) {
      for (Index j = 0; j < others.count; ++j) measure(j);
      return;
    }
    const T own = *one.squares;
    each_vector<T>(others.count, [=](Index j, Index lanes) SG_INLINED {
      const V total = own + load(others.squares + j, lanes);
      const V square = total - T(2) * load(out + j, lanes);
      store<T>(out + j, M::sqrt(square), lanes);
      each_lane(~is_far(square, total), j, lanes, measure);
    });
  }

  // Writes the point's gradient. With `squares` it leaves out the far pairs, and gives their
  // `weights`: each adds its weight times its difference. It returns the sum of those.
  static T row_backward(const Points<T>& one, const Points<T>& given, T p, const T* grad,
                        const T* distances, T* weights, T* out) {
    const Points<T> others = given;
    const T* const point = one.data;
    std::memset(out, 0, others.width * sizeof(T));
    const auto pull = [=](Index j, Index count = 1) SG_INLINED {
      const Points<T> some{others.data + j * others.width, nullptr, count, others.width};
      add_slopes(point, some, p, distances + j, grad + j, out);
    };
    if (!others.squares) {
      for (Index j = 0; j < others.count; j += kBlock) pull(j, smaller(kBlock, others.count - j));
      return 0;
    }
    const T own = *one.squares;
    V sum{};
    each_vector<T>(others.count, [&](Index j, Index lanes) SG_INLINED {
      const V d = load(distances + j, lanes);
      const Bits<T> far = is_far(d * d, own + load(others.squares + j, lanes));
      const V weight = far ? load(grad + j, lanes) / d : V{};
      store<T>(weights + j, weight, lanes);
      sum += weight;
      each_lane(~far, j, lanes, pull);
    });
    return joined<T, Sum<T>>(sum);
  }

 private:
  static constexpr Index kBlock = 32;  // points, which stay in the cache for all their coordinates

  // Whether a squared distance has lost at most five bits, as a difference from `total`.
  static SG_INLINE Bits<T> is_far(V square, V total) {
    return (square > total * T(0x1p-5) + T(kSmallestNormal<T> * 0x1p30)) & (square < M::kInfinity);
  }

  template <class Visit>
  static SG_INLINE void each_lane(Bits<T> chosen, Index first, Index lanes, Visit visit) {
    const Bits<T> bits = (Bits<T>{} + 1) << lane_numbers<Bits<T>>();
    const auto either = [](Bits<T> a, Bits<T> b) { return a | b; };
    unsigned left = across<kLanes<T> / 2>(chosen & bits, either)[0] & ((1u << lanes) - 1);
    for (; left; left &= left - 1) visit(first + __builtin_ctz(left));
  }

  // For order 1, where the coordinates of a point, or of a box, would not fill a vector.
  static void narrow_row(const T* point, Points<T> others, T* __restrict out) {
    for (Index j = 0; j < others.count; ++j) out[j] = 0;
    for (Index k = 0; k < others.width; ++k) {
      const T own = point[k], *const column = others.data + k;
      for (Index j = 0; j < others.count; ++j) out[j] += T(::fabs(own - column[j * others.width]));
    }
  }

  static SG_INLINE T between(const T* a, const T* b, Index width, T p) {
    const auto size = [=](Index k, Index lanes)
                          SG_INLINED { return M::abs(load(a + k, lanes) - load(b + k, lanes)); };
    const auto sum = [=](auto term) SG_INLINED {
      return fold<T, Sum<T>>(width,
                             [=](Index k, Index lanes) SG_INLINED { return term(size(k, lanes)); });
    };
    if (p == 1) return fold<T, Sum<T>>(width, size);
    if (p == 0) return sum([](V x) { return x > T(0) ? M::of(1) : x; });
    if (p == 2) {
      const T square = sum([](V x) { return x * x; });
      if (is_in_range<T>(square)) return M::sqrt(splat(square))[0];
    }
    // Scaled by the largest, no power overflows unless the distance does.
    const T largest = fold<T, Max<T>>(width, size);
    if (p == M::kInfinity || !(largest > 0 && largest < M::kInfinity)) return largest;
    return largest * ::pow(double(sum([=](V x) { return power(x / largest, p); })), 1 / double(p));
  }

  // Zero to any power is zero here.
  static V power(V x, T p) { return x == T(0) ? x : M::pow(x == T(0) ? M::of(1) : x, splat(p)); }

  static SG_INLINE void add_slopes(const T* point, Points<T> others, T p, const T* distances,
                                   const T* grad, T* out) {
    const auto add = [=](auto size_of_slope) SG_INLINED {
      each_vector<T>(others.width, [=](Index k, Index lanes) SG_INLINED {
        const V own = load(point + k, lanes);
        V sum{};
        for (Index j = 0; j < others.count; ++j) {
          if (grad[j] == 0) continue;
          const V x = own - load(others.data + j * others.width + k, lanes);
          const V slope = M::with_sign_of(size_of_slope(M::abs(x), distances[j]), x);
          sum += grad[j] * (x == T(0) ? x : slope);
        }
        store<T>(out + k, load(out + k, lanes) + sum, lanes);
      });
    };
    if (p == 1) add([](V x, T) { return x > T(0) ? M::of(1) : x; });
    else if (p == 2) add([](V x, T distance) { return x / distance; });
    else if (p == M::kInfinity) add([](V x, T distance) { return x == distance ? M::of(1) : V{}; });
    else if (p != 0) add([=](V x, T distance) { return power(x / distance, p - 1); });
  }
};

}  // namespace sg::SG_ISA
