// The register tile that every product ends in: a few rows of `a` sweep across the panels of `b`,
// and their sums stay in registers.
#pragma once

#include "simd/prefetcher.h"
#include "simd/terms.h"

namespace sg::SG_ISA {

template <class T>
struct Tile {
  static constexpr int kRows = 6, kTallRows = 8, kVectors = kRegisters / 8;
  static constexpr Index kColumns = kVectors * kLanes<T>;

  // How often a sweep of this size steps its `Lookahead`, at least.
  static SG_INLINE Index steps(Index rows, Index words, Index width) {
    return rows / (is_narrow(width) ? kTallRows : kRows) * ((width + kColumns - 1) / kColumns) *
           ((words + kStretch - 1) / kStretch);
  }

  // c = start + a @ b, where word (i, k) of `a` is row_at(i)[offset_of(k)]. `start` may be null,
  // or `c` itself.
  template <class RowAt, class OffsetOf>
  static SG_INLINE void sweep(Index rows, RowAt row_at, OffsetOf offset_of, Index words,
                              Panels<T> b, Index width, Matrix<T> start, Rows<T> c,
                              Lookahead& ahead) {
    Index i = 0;
    const auto in_tiles = [&]<int Height, int Vectors>() SG_INLINED {
      for (; i + Height <= rows; i += Height) {
        const T* a[Height];
        for (int r = 0; r < Height; ++r) a[r] = row_at(i + r);
        for (Index j = 0; j < width; j += kColumns) {
          multiply<Height, Vectors>(a, offset_of, b.data + j / kColumns * b.step, b.pitch, words,
                                    width - j, start.data ? start.from(i, j) : start, c.from(i, j),
                                    ahead);
        }
      }
    };
    if (is_narrow(width)) in_tiles.template operator()<kTallRows, kVectors / 2>();
    [&]<int... Fewer>(std::integer_sequence<int, Fewer...>) SG_INLINED {
      (in_tiles.template operator()<kRows - Fewer, kVectors>(), ...);
    }(std::make_integer_sequence<int, kRows>{});
  }

 private:
  static constexpr Index kStretch = 16;  // the words between two steps of the lookahead

  // Half the columns leave registers for more rows.
  static SG_INLINE bool is_narrow(Index width) { return 2 * width <= kColumns; }

  template <int Height, int Vectors, class OffsetOf>
  static __attribute__((noinline)) void multiply(const T* const (&rows)[Height], OffsetOf offset_of,
                                                 const T* panel, Index pitch, Index words,
                                                 Index columns, const Matrix<T>& start, Rows<T> c,
                                                 Lookahead& ahead) {
    if constexpr (Vectors > 1) {
      if (columns <= (Vectors - 1) * kLanes<T>) {
        return multiply<Height, Vectors - 1>(rows, offset_of, panel, pitch, words, columns, start,
                                             c, ahead);
      }
    }
    const auto each_sum = [](auto body) SG_INLINED {
#pragma GCC unroll 8
      for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) body(r, v, v * kLanes<T>);
      }
    };
    Vec<T> sums[Height][Vectors] = {};
    const T* a[Height];
    each_sum([&](int r, int, Index j) SG_INLINED {
      a[r] = rows[r];
      __builtin_prefetch(c.from(r, j).data, 1);
    });
    for (Index k = 0; k < words;) {
      ahead.step();
#pragma GCC unroll 2
      for (const Index end = smaller(k + kStretch, words); k < end; ++k, panel += pitch) {
        const Index offset = offset_of(k);
        each_sum([&](int r, int v, Index j) SG_INLINED {
          sums[r][v] = add_products(sums[r][v], splat_word(a[r] + offset), load(panel + j));
        });
      }
    }

    const auto finish = [&, from = start](Index last_lanes) SG_INLINED {
      each_sum([&](int r, int v, Index j) SG_INLINED {
        const Index lanes = v + 1 < Vectors ? kLanes<T> : last_lanes;
        if (from.data) sums[r][v] += load(from.data + r * from.row_stride + j, lanes);
        store<T>(c.from(r, j).data, sums[r][v], lanes);
      });
    };
    if (columns >= Vectors * kLanes<T>) finish(kLanes<T>);
    else finish(columns - (Vectors - 1) * kLanes<T>);
  }
};

}  // namespace sg::SG_ISA
