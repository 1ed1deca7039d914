// Reading one plane of an image at a tile of points. The steps are those of `nn/_grid_taps.py`.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

template <class T>
struct Sample {
  using M = Math<T>;
  using V = Vec<T>;
  using Places = Like<std::int32_t, T>;

  // Fills in the taps of `count` points. Coordinate d of point i is points[d * kPointTile + i].
  static void locate(const Sampling& s, const T* points, Index count, const Taps<T>& taps) {
    const auto run = s.rank == 3    ? (s.width == 1 ? locate_with<3, 1> : locate_with<3, 2>)
                     : s.width == 4 ? locate_with<2, 4>
                                    : (s.width == 1 ? locate_with<2, 1> : locate_with<2, 2>);
    run(s, points, count, taps);
  }

  static void read(const Taps<T>& taps, const T* plane, T* out, Index count) {
    const Taps<T> t = taps;
    each_vector<T>(count, [=](Index i, Index lanes) SG_INLINED {
      V sum{};
      for (Index at = i * t.count; at < (i + kLanes<T>)*t.count; at += kLanes<T>)
        sum += load(t.weights + at) * pixels(t, plane, at);
      store<T>(out + i, sum, lanes);
    });
  }

  // The transpose of `read`, added to `plane`.
  static void spread(const Taps<T>& taps, const T* grad, T* plane, Index count) {
    const Taps<T> t = taps;
    each_vector<T>(count, [=](Index i, Index lanes) SG_INLINED {
      const V g = load(grad + i, lanes);
      for (Index at = i * t.count; at < (i + kLanes<T>)*t.count; at += kLanes<T>) {
        const V terms = (V)((Bits<T>)(g * load(t.weights + at)) & (Bits<T>)load(t.inside + at));
#pragma GCC unroll 16
        for (Index lane = 0; lane < lanes; ++lane) plane[t.places[at + lane]] += terms[lane];
      }
    });
  }

  // Adds this plane's part of the gradient of each coordinate, laid out as the points were.
  static void differentiate(const Taps<T>& taps, int rank, const T* grad, const T* plane,
                            T* of_points, Index count) {
    const Taps<T> t = taps;
    each_vector<T>(count, [=](Index i, Index lanes) SG_INLINED {
      V sums[3] = {};
      for (Index at = i * t.count; at < (i + kLanes<T>)*t.count; at += kLanes<T>) {
        const V values = pixels(t, plane, at);
        for (int d = 0; d < 3; ++d) {
          if (d < 2 || rank == 3) sums[d] += values * load(t.slopes + at * rank + d * kLanes<T>);
        }
      }
      for (int d = 0; d < 3; ++d) {
        T* const to = of_points + d * kPointTile + i;
        if (d < 2 || rank == 3) store<T>(to, load(to) + sums[d] * load(grad + i, lanes));
      }
    });
  }

 private:
  static constexpr T kFar = 8;    // a coordinate beyond this reads nothing of the image
  static constexpr T kA = -0.75;  // the slope at 1 of Keys' cubic convolution kernel

  // The taps along one axis.
  struct Along {
    Places places[4];
    Bits<T> inside[4];
    V weights[4], slopes[4];
  };

  template <int Rank, int Width>
  static void locate_with(Sampling s, const T* points, Index count, Taps<T> taps) {
    each_vector<T>(count, [=](Index i, Index lanes) SG_INLINED {
      Along axes[Rank];
#pragma GCC unroll 3
      for (int d = 0, stride = 1; d < Rank; stride *= s.sizes[d++])
        along<Width>(s, s.sizes[d], stride, load(points + d * kPointTile + i, lanes), axes[d]);
      combine<Rank, Width>(axes, taps, i);
    });
  }

  // Plain loads, since a gathering instruction is no quicker on most processors.
  static SG_INLINE V pixels(const Taps<T>& t, const T* plane, Index at) {
    const V values = [&]<int... Lane>(std::integer_sequence<int, Lane...>) SG_INLINED {
      return V{plane[t.places[at + Lane]]...};
    }(std::make_integer_sequence<int, kLanes<T>>{});
    return (V)((Bits<T>)values & (Bits<T>)load(t.inside + at));
  }

  // The place in the image that the padding shows at `x`. `slope` is multiplied by its derivative.
  static SG_INLINE V folded(const Sampling& s, T size, V x, V& slope) {
    if (s.padding == Sampling::kZeros) return x;
    if (s.padding == Sampling::kReflection) {
      const T edge = s.align_corners ? 0 : -0.5, span = size - (s.align_corners && size > 1);
      x -= edge;
      x -= M::floor(x * (T(0.5) / span)) * (2 * span);
      slope = x < span ? slope : -slope;
      x = (x < span ? x : 2 * span - x) + edge;
    }
    slope = ((x <= T(0)) | (x >= size - 1)) ? V{} : slope;
    return M::at_most(M::at_least(x, 0), size - 1);
  }

  template <int Width>
  static SG_INLINE void along(const Sampling& s, T size, int stride, V x, Along& out) {
    const auto place = [&](int tap, V at) SG_INLINED {
      const V within = M::at_most(M::larger(at, V{}), size - 1);  // 0 for a NaN
      out.inside[tap] = within == at;
      out.places[tap] = __builtin_convertvector(within, Places) * stride;
    };
    const T scale = (size - s.align_corners) / 2;
    V slope = splat(scale);
    if (s.padding != Sampling::kReflection) x = M::at_most(M::at_least(x, -kFar), kFar);
    x = (x + T(1)) * scale - T(s.align_corners ? 0 : 0.5);
    if (Width != 4) x = folded(s, size, x, slope);
    if (Width == 1) {
      place(0, M::round(x));
      out.weights[0] = x * T(0) + T(1), out.slopes[0] = V{};
      return;
    }
    const V before = M::floor(x);
#pragma GCC unroll 2
    for (int side = 0; side < 2; ++side) {
      const V t = side ? T(1) - (x - before) : x - before, by = side ? -slope : slope;
      if (Width == 2) {
        place(side, before + T(side));
        out.weights[side] = side ? x - before : T(1) - t, out.slopes[side] = -by;
        continue;
      }
      V unused{};
      const int inner = 1 + side, outer = 3 * side;
      place(inner, folded(s, size, before + T(inner - 1), unused));
      place(outer, folded(s, size, before + T(outer - 1), unused));
      out.weights[inner] = ((kA + 2) * t - (kA + 3)) * t * t + T(1);
      out.slopes[inner] = (3 * (kA + 2) * t - 2 * (kA + 3)) * t * by;
      out.weights[outer] = kA * t * (t - T(1)) * (t - T(1));
      out.slopes[outer] = kA * (t - T(1)) * (T(3) * t - T(1)) * by;
    }
  }

  // Every combination of a tap from each axis.
  template <int Rank, int Width>
  static SG_INLINE void combine(const Along* axes, const Taps<T>& to, Index i) {
    constexpr int kCount = Width * Width * (Rank == 3 ? Width : 1);
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k) {
      const int taps[] = {k % Width, k / Width % Width, k / Width / Width};
      const Index at = i * kCount + k * kLanes<T>;
      // The product of the weights, with its slope in place of that of one axis.
      const auto product = [&](int sloped) SG_INLINED {
        V result = M::of(1);
        for (int d = 0; d < Rank; ++d)
          result *= (d == sloped ? axes[d].slopes : axes[d].weights)[taps[d]];
        return result;
      };
      Places places = axes[0].places[taps[0]];
      Bits<T> inside = axes[0].inside[taps[0]];
      for (int d = 1; d < Rank; ++d)
        places += axes[d].places[taps[d]], inside &= axes[d].inside[taps[d]];
      std::memcpy(to.places + at, &places, sizeof places);
      store<T>(to.inside + at, (V)inside);
      store<T>(to.weights + at, product(-1));
      if (!to.slopes) continue;
      for (int d = 0; d < Rank; ++d) store<T>(to.slopes + at * Rank + d * kLanes<T>, product(d));
    }
  }
};

}  // namespace sg::SG_ISA
