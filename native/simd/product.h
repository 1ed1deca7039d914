// The matrix product. A block of `b` is packed into panels that stay in the L2 cache, and
// a few rows of `a` at a time sweep across them, with a tile of `c` held in registers.
#pragma once

#include "simd/move.h"

namespace sg::SG_ISA {

template <class T>
struct Gemm {
  static constexpr int kRows = 6, kVectors = kRegisters / 8;
  static constexpr Index kColumns = kVectors * kLanes<T>;
  static constexpr Index kDepth = 256, kWidth = 1024 / sizeof(T), kHeight = 8 * kRows;
  static_assert(kWidth % kColumns == 0);
  static_assert(kDepth * (kWidth + kHeight + 1) * sizeof(T) <= kProductScratchBytes);

  // What `pack` made of a matrix with `depth` rows.
  struct Panels {
    const T* data;
    Index depth;
  };

  static void run(const Product<T>& p, T* scratch) {
    T* const packed_a = scratch + kDepth * kWidth;
    // Equal slices of k. They alone decide the rounding, so splitting m or n changes no bit.
    const Index slices = p.k ? (p.k + kDepth - 1) / kDepth : 1;
    const bool transposed = p.a.row_stride == 1 && p.a.column_stride != 1;

    for (Index j = 0; j < p.n; j += kWidth) {
      const Index width = smaller(kWidth, p.n - j);
      for (Index slice = 0; slice < slices; ++slice) {
        const Index k = p.k * slice / slices, depth = p.k * (slice + 1) / slices - k;
        pack(p.b.from(k, j), depth, width, scratch);
        if (p.subtracts) negate(scratch, depth * ((width + kColumns - 1) / kColumns * kColumns));

        for (Index i = 0; i < p.m; i += kHeight) {
          const Index height = smaller(kHeight, p.m - i);
          const Matrix<T> a = p.a.from(i, k);
          if (transposed) pack_a(a, height, depth, packed_a);
          const Index next = smaller(kHeight, p.m - i - height);
          Prefetcher coming(transposed ? a.from(height, 0).transposed() : a.from(height, 0),
                            transposed ? depth : next, transposed ? next : depth);
          const Index share =
              coming.lines() / (kHeight / kRows * ((width + kPart - 1) / kPart)) + 1;

          for (Index row = 0; row < height; row += kRows) {
            const Rows<T> c = p.c.from(i + row, j);
            // A tile starts from the slices before it, or else from the bias.
            const Matrix<T> start = slice || p.subtracts
                                        ? Matrix<T>{c.data, c.stride, 1}
                                        : Matrix<T>{p.bias ? p.bias + j : nullptr, 0, 1};
            const Matrix<T> rows =
                transposed ? Matrix<T>{packed_a + row * depth, 1, kRows} : a.from(row, 0);
            for (Index at = 0; at < width; at += kPart) {
              coming.fetch(share);
              multiply(rows, smaller(kRows, height - row), depth, {scratch + at * depth, depth},
                       smaller(kPart, width - at), start.data ? start.from(0, at) : start,
                       c.from(0, at));
            }
          }
        }
      }
    }
  }

  // Panels of kColumns columns, each stored row after row, and padded with zeros.
  static void pack(Matrix<T> b, Index depth, Index width, T* out) {
    const Index whole = width / kColumns * kColumns;
    if (whole < width) std::memset(out + whole * depth, 0, kColumns * depth * sizeof(T));
    const Index done = b.column_stride == 1 ? whole : 0;
    for (Index k = 0; k < depth && done; ++k) {  // in the order of memory, for the prefetcher
      for (Index j = 0; j < whole; j += kColumns) {
        std::memcpy(out + j * depth + k * kColumns, b.from(k, j).data, kColumns * sizeof(T));
      }
    }
    for (Index j = done; j < width; j += kColumns) {
      copy<T>(b.from(0, j), depth, smaller(kColumns, width - j), {out + j * depth, kColumns});
    }
  }

  // c = start + a @ b, with the first `depth` rows and `width` columns of `b`.
  // `start` may be null, or `c` itself.
  static void multiply(Matrix<T> a, Index rows, Index depth, Panels b, Index width, Matrix<T> start,
                       Rows<T> c) {
    sweep(
        rows, [=](Index i) { return a.data + i * a.row_stride; },
        [step = a.column_stride](Index k) { return k * step; }, depth, b, width, start, c);
  }

  // The same, for an `a` that is never put together: the patches of a convolution.
  static void gathered(const Gathered<T>& a, const T* panels, Index width, Matrix<T> start,
                       Rows<T> c) {
    sweep(
        a.rows, [=](Index i) { return a.data + a.row_offsets[i]; },
        [offsets = a.column_offsets](Index k) { return offsets[k]; }, a.columns,
        {panels, a.columns}, width, start, c);
  }

 private:
  static constexpr Index kPart = 2 * kColumns;  // of a sweep, between two prefetches

  static void negate(T* panels, Index count) {
    for (Index i = 0; i < count; i += kLanes<T>) store<T>(panels + i, -load(panels + i));
  }

  // Brings the next block of `a` near, a little at a time. The hardware does not see it coming, and
  // it may be far: in memory, or in another core's cache.
  class Prefetcher {
   public:
    SG_INLINE Prefetcher(Matrix<T> block, Index rows, Index columns)
        : block_(block), rows_(block.column_stride == 1 && columns ? rows : 0), columns_(columns) {}

    SG_INLINE Index lines() const { return rows_ * (columns_ / kLine + 1); }
    SG_INLINE void fetch(Index count) {
      for (; count && row_ < rows_; --count) {
        __builtin_prefetch(block_.from(row_, smaller(column_, columns_ - 1)).data, 0, 2);
        if ((column_ += kLine) > columns_) {
          column_ = 0;
          ++row_;
        }
      }
    }

   private:
    static constexpr Index kLine = 64 / sizeof(T);
    Matrix<T> block_;
    Index rows_, columns_, row_ = 0, column_ = 0;
  };

  // Element (i, k) of the left operand is row_at(i)[offset_of(k)].
  template <int Height = kRows, class RowAt, class OffsetOf>
  static void sweep(Index rows, RowAt row_at, OffsetOf offset_of, Index depth, Panels b,
                    Index width, Matrix<T> start, Rows<T> c, Index i = 0) {
    for (; i + Height <= rows; i += Height) {
      const T* a[Height];
      for (int r = 0; r < Height; ++r) a[r] = row_at(i + r);
      for (Index j = 0; j < width; j += kColumns) {
        tile<Height, kVectors>(a, offset_of, b.data + j * b.depth, depth, width - j,
                               start.data ? start.from(i, j) : start, c.from(i, j));
      }
    }
    if constexpr (Height > 1) {
      if (i < rows) sweep<Height - 1>(rows, row_at, offset_of, depth, b, width, start, c, i);
    }
  }

  template <int Height, int Vectors, class OffsetOf>
  static __attribute__((noinline)) void tile(const T* const (&rows)[Height], OffsetOf offset_of,
                                             const T* panel, Index depth, Index columns,
                                             const Matrix<T>& start, Rows<T> c) {
    if constexpr (Vectors > 1) {
      if (columns <= (Vectors - 1) * kLanes<T>) {
        return tile<Height, Vectors - 1>(rows, offset_of, panel, depth, columns, start, c);
      }
    }
    Vec<T> sums[Height][Vectors] = {};
    const T* a[Height];
#pragma GCC unroll 8
    for (int r = 0; r < Height; ++r) {
      a[r] = rows[r];
      __builtin_prefetch(c.from(r, 0).data, 1);
    }
#pragma GCC unroll 4
    for (Index k = 0; k < depth; ++k, panel += kColumns) {
      const Index offset = offset_of(k);
#pragma GCC unroll 8
      for (int r = 0; r < Height; ++r) {
        const Vec<T> factor = splat(a[r][offset]);
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) sums[r][v] += factor * load(panel + v * kLanes<T>);
      }
    }

    const auto finish = [&](Index last_lanes) SG_INLINED {
      const Matrix<T> from = start;
#pragma GCC unroll 8
      for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) {
          const Index j = v * kLanes<T>, lanes = v + 1 < Vectors ? kLanes<T> : last_lanes;
          if (from.data) sums[r][v] += load(from.data + r * from.row_stride + j, lanes);
          store<T>(c.from(r, j).data, sums[r][v], lanes);
        }
      }
    };
    if (columns >= Vectors * kLanes<T>) finish(kLanes<T>);
    else finish(columns - (Vectors - 1) * kLanes<T>);
  }

  // Read in place, a transposed `a` would cost a cache line at every step of k.
  static void pack_a(Matrix<T> a, Index height, Index depth, T* out) {
    for (Index k = 0; k < depth; ++k) {
      const T* const column = a.from(0, k).data;

      Index row = 0;
      for (; row + kRows <= height; row += kRows) {
        std::memcpy(out + row * depth + k * kRows, column + row, kRows * sizeof(T));
      }
      for (Index r = 0; row + r < height; ++r) out[row * depth + k * kRows + r] = column[row + r];
    }
  }
};

}  // namespace sg::SG_ISA
