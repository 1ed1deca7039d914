// The transforms of Winograd's F(2x2, 3x3), which gives 2x2 outputs from 4x4 inputs with 16
// products in place of 36. Its constants are 1 and 1/2, and no output reads beyond its own window.
// The larger forms save more, but lose a digit.
//
// Row i of `from` and of `to` is a square of points, each with `width` channels in whole vectors.
#pragma once

#include "simd/product_table.h"
#include "simd/vec.h"

namespace sg::SG_ISA {

template <class T>
class Winograd {
 public:
  // The two that lead to the products, and the one that leads from them.
  static bool inputs(const Gathered<T>& from, const Scattered<T>& to, Index width) {
    return transform<4, 4>(from, to, width, [](Line d) SG_INLINED {
      return Line{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
    });
  }
  static bool filters(const Gathered<T>& from, const Scattered<T>& to, Index width) {
    return transform<3, 4>(from, to, width, [](Line g) SG_INLINED {
      const V ends = (g[0] + g[2]) * T(0.5), middle = g[1] * T(0.5);
      return Line{g[0], ends + middle, ends - middle, g[2]};
    });
  }
  static bool outputs(const Gathered<T>& from, const Scattered<T>& to, Index width) {
    return transform<4, 2>(from, to, width, [](Line m) SG_INLINED {
      return Line{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
    });
  }

  // The transposes of the last two, for the gradient of the filters.
  static bool output_gradients(const Gathered<T>& from, const Scattered<T>& to, Index width) {
    return transform<2, 4>(from, to, width, [](Line y) SG_INLINED {
      return Line{y[0], y[0] + y[1], y[0] - y[1], -y[1]};
    });
  }
  static bool filter_gradients(const Gathered<T>& from, const Scattered<T>& to, Index width) {
    return transform<4, 3>(from, to, width, [](Line u) SG_INLINED {
      const V middle = (u[1] + u[2]) * T(0.5);
      return Line{u[0] + middle, (u[1] - u[2]) * T(0.5), middle + u[3]};
    });
  }

 private:
  using V = Vec<T>;

  struct Line {
    V points[4];

    SG_INLINE V operator[](int i) const { return points[i]; }
  };

  // Along the rows of each square, and then down its columns. A transform that leads from the
  // products gives whether its results are all finite.
  template <int In, int Out, class Along>
  static SG_INLINE bool transform(const Gathered<T> from, const Scattered<T> to, Index width,
                                  Along along) {
    V zero{};
    for (Index i = 0; i < from.rows; ++i) {
      for (Index j = 0; j < width; j += kLanes<T>) {
        const T* const source = from.data + from.row_offsets[i] + j;
        T* const target = to.data + to.row_offsets[i] + j;
        Line rows[4] = {};
#pragma GCC unroll 4
        for (int r = 0; r < In; ++r) {
#pragma GCC unroll 4
          for (int c = 0; c < In; ++c)
            rows[r].points[c] = load(source + from.column_offsets[r * In + c]);
          rows[r] = along(rows[r]);
        }
        V total{};
#pragma GCC unroll 4
        for (int c = 0; c < Out; ++c) {
          const Line column = along({rows[0][c], rows[1][c], rows[2][c], rows[3][c]});
#pragma GCC unroll 4
          for (int r = 0; r < Out; ++r) {
            store<T>(target + to.column_offsets[r * Out + c], column[r]);
            total += column[r];
          }
        }
        if constexpr (Out < In) zero += total * T(0);
      }
    }
    return !any<T>(zero != T(0));
  }
};

}  // namespace sg::SG_ISA
