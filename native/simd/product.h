// The matrix product. A block of `b` is packed into panels that stay in the L2 cache, and
// a few rows of `a` at a time sweep across them, with a tile of `c` held in registers.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

template <class T>
struct Gemm {
  static constexpr int kRows = 6, kVectors = kRegisters / 8;
  static constexpr Index kColumns = kVectors * kLanes<T>;

  static void run(const Product<T>& p, T* scratch) {
    T* const packed_b = scratch;
    T* const packed_a = scratch + kDepth * kWidth;
    // Equal slices of k. They alone decide the rounding, so splitting m or n changes no bit.
    const Index slices = p.k ? (p.k + kDepth - 1) / kDepth : 1;

    for (Index j = 0; j < p.n; j += kWidth) {
      const Index width = smaller(kWidth, p.n - j);
      for (Index slice = 0; slice < slices; ++slice) {
        const Index k = p.k * slice / slices, depth = p.k * (slice + 1) / slices - k;
        pack_b(p.b.from(k, j), depth, width, packed_b);

        for (Index i = 0; i < p.m; i += kHeight) {
          const Index height = smaller(kHeight, p.m - i);
          const Matrix<T> a = p.a.from(i, k);
          const bool transposed = a.row_stride == 1 && a.column_stride != 1;
          if (transposed) pack_a(a, height, depth, packed_a);

          for (Index row = 0; row < height; row += kRows) {
            const Matrix<T> rows =
                transposed ? Matrix<T>{packed_a + row * depth, 1, kRows} : a.from(row, 0);
            T* const c = p.c + (i + row) * p.c_stride + j;
            // A tile starts from the slices before it, or else from the bias.
            const T* const bias = p.bias ? p.bias + (i + row) * p.bias_stride + j : nullptr;
            const Matrix<T> start{slice ? c : bias, slice ? p.c_stride : p.bias_stride, 1};
            sweep<kRows>(height - row, rows, packed_b, depth, width, start, c, p.c_stride);
          }
        }
      }
    }
  }

 private:
  static constexpr Index kDepth = 256, kWidth = 768 / sizeof(T), kHeight = 8 * kRows;
  static_assert(kWidth % kColumns == 0);
  static_assert(kDepth * (kWidth + kHeight) * sizeof(T) <= kProductScratchBytes);

  // Up to `Rows` rows of `a` against every panel.
  template <int Rows>
  static void sweep(Index rows, Matrix<T> a, const T* panels, Index depth, Index width,
                    Matrix<T> start, T* c, Index c_stride) {
    if constexpr (Rows > 1) {
      if (rows < Rows) return sweep<Rows - 1>(rows, a, panels, depth, width, start, c, c_stride);
    }
    for (Index j = 0; j < width; j += kColumns) {
      const T* const from = start.data ? start.data + j : nullptr;
      tile<Rows, kVectors>(a, panels + j * depth, depth, width - j, from, start.row_stride, c + j,
                           c_stride);
    }
  }

  template <int Rows, int Vectors>
  static SG_INLINE void tile(Matrix<T> a, const T* panel, Index depth, Index columns,
                             const T* start, Index start_stride, T* c, Index c_stride) {
    if constexpr (Vectors > 1) {
      if (columns <= (Vectors - 1) * kLanes<T>) {
        return tile<Rows, Vectors - 1>(a, panel, depth, columns, start, start_stride, c, c_stride);
      }
    }
    Vec<T> sums[Rows][Vectors] = {};
    const T* column = a.data;
#pragma GCC unroll 4
    for (Index k = 0; k < depth; ++k, column += a.column_stride, panel += kColumns) {
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Vec<T> factor = splat(column[r * a.row_stride]);
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) sums[r][v] += factor * load(panel + v * kLanes<T>);
      }
    }

#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        const Index j = v * kLanes<T>, lanes = v + 1 < Vectors ? kLanes<T> : columns - j;
        if (start) sums[r][v] += load(start + r * start_stride + j, lanes);
        store<T>(c + r * c_stride + j, sums[r][v], lanes);
      }
    }
  }

  // Panels of kColumns columns, each stored row after row, and padded with zeros.
  static void pack_b(Matrix<T> b, Index depth, Index width, T* out) {
    for (Index j = 0; j < width; j += kColumns, out += kColumns * depth) {
      const Matrix<T> panel = b.from(0, j);
      const Index columns = smaller(kColumns, width - j);
      if (columns < kColumns) std::memset(out, 0, kColumns * depth * sizeof(T));

      if (b.column_stride == 1) {
        for (Index k = 0; k < depth; ++k) {
          each_vector<T>(columns, [=](Index v, Index lanes) {
            store<T>(out + k * kColumns + v, load(panel.from(k, v).data, lanes));
          });
        }
        continue;
      }
      for (Index column = 0; column < columns; column += 4) {
        const Index group = smaller(4, columns - column);
        Index k = 0;
        if (b.row_stride == 1 && group == 4) {
          for (; k + 4 <= depth; k += 4) {
            transpose(panel.from(k, column).data, b.column_stride, out + k * kColumns + column);
          }
        }
        for (; k < depth; ++k) {
          for (Index v = column; v < column + group; ++v) {
            out[k * kColumns + v] = *panel.from(k, v).data;
          }
        }
      }
    }
  }

  // Four runs of four elements become four rows of a panel.
  static SG_INLINE void transpose(const T* from, Index stride, T* to) {
    using Quad = typename VectorOf<T, 4 * sizeof(T)>::type;
    Quad in[4];
    for (int i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * stride, sizeof(Quad));
    const Quad a = SG_PICK(in[0], in[1], 0, 4, 1, 5), b = SG_PICK(in[0], in[1], 2, 6, 3, 7);
    const Quad c = SG_PICK(in[2], in[3], 0, 4, 1, 5), d = SG_PICK(in[2], in[3], 2, 6, 3, 7);
    const Quad out[4] = {SG_PICK(a, c, 0, 1, 4, 5), SG_PICK(a, c, 2, 3, 6, 7),
                         SG_PICK(b, d, 0, 1, 4, 5), SG_PICK(b, d, 2, 3, 6, 7)};
    for (int i = 0; i < 4; ++i) std::memcpy(to + i * kColumns, &out[i], sizeof(Quad));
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
