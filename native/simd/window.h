// Windows that slide over one plane, which is laid out so that each tap reads contiguous memory.
// All but `largest` read whole vectors, so there must be room after the plane.
#pragma once

#include "simd/move.h"
#include "simd/reduce.h"

namespace sg::SG_ISA {

// out[i] = start + the sum of weights[t] * x[offsets[t] + i]. It writes whole vectors too.
template <class T>
void correlate(const T* x, const Index* offsets, const T* weights, Index taps, T start, T* out,
               Index count) {
  constexpr int kVectors = 4;
  for (Index i = 0; i < count; i += kVectors * kLanes<T>) {
    Vec<T> sums[kVectors] = {};
    for (Index t = 0; t < taps; ++t) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[v] += weights[t] * load(x + offsets[t] + i + v * kLanes<T>);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store<T>(out + i + v * kLanes<T>, sums[v] + start);
  }
}

// The sum of x * y, where `y` is contiguous.
template <class T>
T plane_dot(Matrix<T> x, const T* y, Index rows, Index columns) {
  Vec<T> total{};
  for (Index i = 0; i < rows; ++i, y += columns) {
    Vec<T> sum{};
    each_vector<T>(columns, [&](Index j, Index lanes) {
      sum += load(x.data + i * x.row_stride + j, lanes) * load(y + j, lanes);
    });
    total += sum;
  }
  return joined<T, Sum<T>>(total);
}

// Each window's first extreme or NaN, and its place. The padding holds the infinity that loses.
template <class T>
void pool(const Pool<T>& settings, T* best, std::int32_t* places) {
  using Places = Like<std::int32_t, T>;
  const Pool<T> p = settings;
  const T sign = p.largest ? 1 : -1;
  const Places steps = lane_numbers<Places>() * std::int32_t(p.column_step);
  for (Index i = 0; i < p.rows; ++i) {
    cover<T>(p.columns, [=](Index j, Index lanes) SG_INLINED {
      const Index at = i * p.columns + j;
      const Places corner = steps + std::int32_t(i * p.row_step + j * p.column_step);
      Vec<T> top = splat(-Math<T>::kInfinity);
      Places place;
      std::memcpy(&place, p.first_places + at, sizeof place);
      for (Index t = 0; t < p.taps; ++t) {
        const Vec<T> x = sign * load(p.x + i * p.pitch + j + p.offsets[t]);
        const Bits<T> holds = (x <= top) | (top != top);
        top = holds ? top : x;
        place = __builtin_convertvector(holds, Places) ? place : corner + std::int32_t(p.places[t]);
      }
      store<T>(best + at, sign * top, lanes);
      for (Index lane = 0; lane < lanes; ++lane) places[at + lane] = place[lane];
    });
  }
}

// out(i, j) is the largest of `taps` elements that start at x(i, j) and are `gap` apart.
template <class T>
void largest(Matrix<T> x, Index taps, Index gap, Index rows, Index columns, Rows<T> out) {
  const auto each_window = [=](auto read) SG_INLINED {
    for (Index i = 0; i < rows; ++i) {
      cover<T>(columns, [=](Index j, Index lanes) SG_INLINED {
        const T* const first = x.from(i, j).data;
        Vec<T> top = read(first, lanes);
        for (Index t = 1; t < taps; ++t) top = Max<T>::join(top, read(first + t * gap, lanes));
        store<T>(out.from(i, j).data, top, lanes);
      });
    }
  };
  const Index step = x.column_stride;
  if (step == 1) return each_window([](const T* at, Index n) SG_INLINED { return load(at, n); });
  if (step == 2)
    return each_window([](const T* at, Index n) SG_INLINED { return load_every_other(at, n); });
  each_window([=](const T* at, Index lanes) SG_INLINED {
    Vec<T> v{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = at[lane < lanes ? lane * step : 0];
    return v;
  });
}

}  // namespace sg::SG_ISA
