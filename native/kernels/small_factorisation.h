// What factorisation.h does, for matrices so small that a call would cost more than a row's
// arithmetic. It works on the stack, in the vectors of 16 bytes that every CPU has.
#pragma once

#include "kernels/factorisation.h"

namespace sg {

// If `Size` is given, every matrix has that many rows, and the loops over them are unrolled.
template <class T, Index Size = 0>
class SmallFactoriser {
 public:
  static constexpr Index kMaxRows = 32, kMaxColumns = 16;

  template <class Change>
  void by_strips(Matrix<T> b, Index rows, Index columns, Rows<T> out, const Change& change) const {
    if (Size) rows = Size;
    Block x;
    x.load(b, rows, columns);
    change(Rows<T>{x.at[0], kMaxColumns}, 0, columns);
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) *out.from(i, j).data = x.at[i][j];
    }
  }

  void substitute(Triangle<T> t, Rows<T> x, Index width, Index = 0) const {
    const Index size = Size ? Size : t.size;
    const Index first = t.is_lower ? 0 : size - 1, step = t.is_lower ? 1 : -1;
    for (Index left = 0; left < width; left += kLanes) {
      for (Index done = 0, i = first; done < size; ++done, i += step) {
        if (!t.is_unit) vector_at(x.from(i, left).data) /= t.divisor(i);
        const Vector known = vector_at(x.from(i, left).data);
        for (Index k = done + 1, j = i + step; k < size; ++k, j += step)
          vector_at(x.from(j, left).data) -= *t.a.from(j, i).data * known;
      }
    }
  }

  void cholesky(Matrix<T> a, Index size, Rows<T> out) const {
    if (Size) size = Size;
    Block upper;
    upper.load(a.transposed(), size, size);
    for (Index j = 0; j < size; ++j) {
      const T pivot = upper.at[j][j], root = std::sqrt(pivot);
      for (Index i = 0; i < size; ++i) *out.from(i, j).data = i < j ? 0 : upper.at[j][i] / root;
      for (Index i = j + 1; i < size; ++i) upper.subtract(i, upper.at[j][i] / pivot, j, i, size);
    }
  }

  void lu(Matrix<T> a, Index size, Rows<T> out, std::int32_t* pivots) const {
    if (Size) size = Size;
    Block rest;
    rest.load(a, size, size);
    for (Index j = 0; j < size; ++j) {
      Index pivot = j;
      for (Index i = j + 1; i < size; ++i) {
        if (std::abs(rest.at[i][j]) > std::abs(rest.at[pivot][j])) pivot = i;
      }
      pivots[j] = std::int32_t(pivot);
      exchange({rest.at[0], kMaxColumns}, j, pivot, size);
      for (Index k = 0; k < j; ++k) std::swap(*out.from(j, k).data, *out.from(pivot, k).data);
      for (Index k = j; k < size; ++k) *out.from(j, k).data = rest.at[j][k];
      for (Index i = j + 1; i < size; ++i) {
        const T factor = *out.from(i, j).data = rest.at[i][j] / rest.at[j][j];
        rest.subtract(i, factor, j, j + 1, size);
      }
    }
  }

  static void exchange(Rows<T> x, Index i, Index j, Index width) {
    for (Index k = 0; k < width; k += kLanes) {
      const Vector held = vector_at(x.from(i, k).data);
      vector_at(x.from(i, k).data) = vector_at(x.from(j, k).data);
      vector_at(x.from(j, k).data) = held;
    }
  }

 private:
  static constexpr Index kLanes = 16 / sizeof(T);
  typedef T Vector __attribute__((vector_size(16), may_alias));

  static Vector& vector_at(T* x) { return *reinterpret_cast<Vector*>(x); }

  struct Block {
    alignas(64) T at[kMaxRows][kMaxColumns];

    // Zeros fill each row to a whole vector, and all of it if there is no matrix.
    __attribute__((always_inline)) void load(Matrix<T> a, Index rows, Index columns) {
      for (Index left = 0; left < columns; left += kLanes) {
        for (Index i = 0; i < rows; ++i) {
          Vector part{};
          for (Index j = 0; j < kLanes; ++j)
            part[j] = a.data && left + j < columns ? *a.from(i, left + j).data : 0;
          vector_at(&at[i][left]) = part;
        }
      }
    }

    // From a row, a multiple of another, in the vectors that cover these columns.
    void subtract(Index row, T factor, Index other, std::size_t begin, std::size_t end) {
      for (std::size_t k = begin / kLanes * kLanes; k < end; k += kLanes)
        vector_at(&at[row][k]) -= factor * vector_at(&at[other][k]);
    }
  };
};

}  // namespace sg
