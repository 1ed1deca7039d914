// The matrix product. A block of `b` is packed into panels that stay in the L2 cache, and the rows
// of `a` sweep across them, while the next blocks of both are fetched.
#pragma once

#include "simd/move.h"
#include "simd/tile.h"

namespace sg::SG_ISA {

template <class T>
SG_INLINE Index panel_pitch(Index width) {
  return smaller(Tile<T>::kColumns, in_vectors<T>(width));
}

template <class T>
Index packed_size(Index depth, Index width) {
  constexpr Index kColumns = Tile<T>::kColumns;
  return (width + kColumns - 1) / kColumns * panel_pitch<T>(width) * words_of(depth);
}

// The last vector of each row is filled up with zeros.
template <class T, class S>
Panels<T> pack(Matrix<S> b, Index depth, Index width, T* out) {
  constexpr Index kColumns = Tile<T>::kColumns;
  const Index words = words_of(depth), pitch = panel_pitch<T>(width), step = words * pitch;
  const auto put = [=](Index word, Index j, Vec<T> v, Index = 0) SG_INLINED {
    store<T>(out + std::size_t(j) / kColumns * step + word * pitch + std::size_t(j) % kColumns, v);
  };
  const auto by_rows = [=](Matrix<S> rows) SG_INLINED {
    for (Index word = 0; word < words; ++word) {
      each_vector<T>(width, [=](Index j, Index lanes) SG_INLINED {
        put(word, j, words_of_rows<T>(rows, depth, word, j, lanes));
      });
    }
  };
  if (b.column_stride == 1) {
    by_rows({b.data, b.row_stride, 1});
  } else if (b.row_stride == 1) {
    const auto get = [=](Index j, Index word, Index lanes) SG_INLINED {
      return words_along(b.data + j * b.column_stride + word * kTerms,
                         kTerms == 1 ? lanes : depth - word * kTerms);
    };
    transpose<T>(width, words, get, put);
  } else {
    by_rows(b);
  }
  return {out, pitch, step};
}

template <class T>
struct Gemm {
  static constexpr Index kWords = 256, kDepth = kWords * kTerms, kWidth = 1024 / sizeof(T);
  static constexpr Index kHeight = 8 * Tile<T>::kRows;
  static_assert(kWidth % Tile<T>::kColumns == 0);
  static_assert(kWords * (kWidth + kHeight) * sizeof(T) <= kProductScratchBytes);

  template <class S>
  static void run(const Product<T, S>& p, T* scratch) {
    T* const room = scratch + kWords * kWidth;
    // Equal slices of k. They alone decide the rounding, so splitting m or n changes no bit.
    const Index slices = p.k ? (p.k + kDepth - 1) / kDepth : 1;
    const auto start_of = [&](Index slice) { return p.k * slice / slices; };
    Lookahead ahead;

    for (Index j = 0; j < p.n; j += kWidth) {
      const Index width = smaller(kWidth, p.n - j);
      for (Index slice = 0; slice < slices; ++slice) {
        const Index k = start_of(slice), depth = start_of(slice + 1) - k;
        const Panels<T> b = pack(p.b.from(k, j), depth, width, scratch);
        if (p.update == p.kSubtract) negate(scratch, packed_size<T>(depth, width));
        const Index next_k = slice + 1 < slices ? k + depth : 0, next_j = next_k ? j : j + width;
        const Index next_width = smaller(kWidth, p.n - next_j);
        const Upcoming<S> next_b = next_width
                                       ? Upcoming<S>{p.b.from(next_k, next_j), depth, next_width}
                                       : Upcoming<S>{p.next.matrix, smaller(depth, p.next.rows),
                                                     smaller(kWidth, p.next.columns)};
        const auto steps = [&](Index rows) { return Tile<T>::steps(rows, words_of(depth), width); };

        for (Index i = 0; i < p.m; i += kHeight) {
          const Index height = smaller(kHeight, p.m - i), left = p.m - i - height;
          // The next block of `b` comes during the last rows, or it would be evicted again.
          if (i == (p.m > 4 * kHeight ? (p.m / kHeight - 4) * kHeight : 0))
            ahead.right.aim(next_b, steps(p.m - i));
          if (left)
            ahead.left.aim<T>({p.a.from(i + height, k), smaller(kHeight, left), depth},
                              steps(height));
          else if (next_width || p.next.rows)
            ahead.left.aim<T>({p.a.from(0, next_k), smaller(kHeight, p.m), depth}, steps(height));

          const Rows<T> c = p.c.from(i, j);
          // A tile starts from the slices before it, or else from the bias.
          const Matrix<T> start = slice || p.update != p.kReplace
                                      ? Matrix<T>{c.data, c.stride, 1}
                                      : Matrix<T>{p.bias ? p.bias + j : nullptr, 0, 1};
          Matrix<T> a = p.a.from(i, k);
          // Read in place, a transposed `a` would cost a far cache line at every step of k.
          if (kTerms > 1 || is_transposed(a)) a = as_words(a, height, depth, room);
          sweep(a, height, words_of(depth), b, width, start, c, ahead);
        }
      }
    }
  }

  // c = start + a @ b, with the first `depth` rows and `width` columns of `b`, for an `a` that is
  // in the cache. `start` may be null, or `c` itself.
  static void multiply(Matrix<T> a, Index rows, Index depth, Panels<T> b, Index width,
                       Matrix<T> start, Rows<T> c, const Upcoming<T>& next = {}) {
    Lookahead ahead;
    if (next.rows) ahead.right.aim(next, Tile<T>::steps(rows, words_of(depth), width));
    if constexpr (kTerms == 1) {
      sweep(a, rows, depth, b, width, start, c, ahead);
    } else {
      alignas(64) T room[kHeight * kWords];
      for (Index k = 0; k == 0 || k < depth; k += kDepth) {
        const Index terms = smaller(kDepth, depth - k);
        for (Index i = 0; i < rows; i += kHeight) {
          const Index height = smaller(kHeight, rows - i);
          sweep(as_words(a.from(i, k), height, terms, room), height, words_of(terms),
                {b.data + k / kTerms * b.pitch, b.pitch, b.step}, width,
                start.data ? start.from(i, 0) : start, c.from(i, 0), ahead);
        }
        start = {c.data, c.stride, 1};
      }
    }
  }

  // The same for an `a` of words that is never put together: the patches of a convolution.
  static void gathered(const Gathered<T>& a, Panels<T> b, Index width, Matrix<T> start, Rows<T> c,
                       const Upcoming<T>& next) {
    Lookahead ahead;
    if (next.rows) ahead.right.aim(next, Tile<T>::steps(a.rows, a.columns, width));
    Tile<T>::sweep(
        a.rows, [=](Index i) { return a.data + a.row_offsets[i]; },
        [offsets = a.column_offsets](Index k) { return offsets[k]; }, a.columns, b, width, start, c,
        ahead);
  }

 private:
  static bool is_transposed(Matrix<T> a) { return a.row_stride == 1 && a.column_stride != 1; }

  static void sweep(Matrix<T> a, Index rows, Index words, Panels<T> b, Index width, Matrix<T> start,
                    Rows<T> c, Lookahead& ahead) {
    Tile<T>::sweep(
        rows, [=](Index i) { return a.data + i * a.row_stride; },
        [step = a.column_stride](Index k) { return k * step; }, words, b, width, start, c, ahead);
  }

  // A compact copy of up to kHeight rows and kDepth columns.
  static Matrix<T> as_words(Matrix<T> a, Index height, Index depth, T* room) {
    if (a.column_stride != 1) {
      pair_rows<T>(a.transposed(), depth, height, {room, kHeight});
      return {room, 1, kHeight};
    }
    const Index pitch = in_vectors<T>(words_of(depth));
    for (Index i = 0; i < height; ++i) {
      for (Index word = 0; word < pitch; word += kLanes<T>) {
        store<T>(room + i * pitch + word,
                 words_along(a.from(i, word * kTerms).data, depth - word * kTerms));
      }
    }
    return {room, pitch, 1};
  }

  // Only factorisations subtract, and they never round.
  static void negate(T* panels, Index count) {
    for (Index i = 0; i < count; i += kLanes<T>) store<T>(panels + i, -load(panels + i));
  }
};

}  // namespace sg::SG_ISA
