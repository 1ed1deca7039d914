// Triangular solves, and the Cholesky and LU factors, of one matrix. Each halves its matrix again
// and again, so that nearly all the work is in products. No cut depends on the number of threads
// in a way that changes a bit.
#pragma once

#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"
#include "simd/product_table.h"

namespace sg {

template <class T>
Matrix<T> as_matrix(Rows<T> x) {
  return {x.data, x.stride, 1};
}

// A square matrix, of which one triangle is read.
template <class T>
struct Triangle {
  Matrix<T> a;
  Index size;
  bool is_lower, is_unit;

  Triangle block(Index start, Index count) const {
    return {a.from(start, start), count, is_lower, is_unit};
  }
  Triangle transposed() const { return {a.transposed(), size, !is_lower, is_unit}; }
  T divisor(Index i) const { return is_unit ? 1 : *a.from(i, i).data; }
};

template <class T>
class Factoriser {
 public:
  // With more than one thread, it must not be used inside a task.
  explicit Factoriser(Index threads) : threads_(threads) {}

  // Calls change(x, left, width) on each strip of the columns of a result that has `rows` rows, and
  // then copies `x` into `out`. It starts as that strip of `b`, or as zeros if `b` is null.
  template <class Change>
  void by_strips(Matrix<T> b, Index rows, Index columns, Rows<T> out, const Change& change) const {
    const bool is_thin = columns <= kThinColumns && rows > kLeaf;
    const Index strips = ceil_div(ceil_div(columns, kStrip), threads_) * threads_;
    const Index step = is_thin ? 1 : ceil_div(ceil_div(columns, strips), kLine) * kLine;
    each(ceil_div(columns, step), double(rows) * rows * columns, [&](Index strip) {
      const Index left = strip * step, width = std::min(step, columns - left);
      Scratch scratch;
      const Rows<T> x = take_rows(scratch, rows, std::min(step, columns));
      if (!b.data || width % products_.lanes) std::fill_n(x.data, rows * x.stride, T(0));
      if (b.data) copy(b.from(0, left), rows, width, x);
      change(x, left, width);
      copy(as_matrix(x), rows, width, out.from(0, left));
    });
  }

  // x = inverse(t) @ x, for one strip, on this thread. For a lower triangle, the caller may know
  // that `x` starts with some rows of `zeros`, which will stay so.
  void substitute(const Triangle<T>& t, Rows<T> x, Index width, Index zeros = 0) const {
    if (zeros >= t.size) return;
    if (t.size <= kLeaf) return substitute_rows(t, x, width);
    const Index half = first_half(t.size), rest = t.size - half;
    const Index first = t.is_lower ? 0 : half, known = t.is_lower ? half : rest;
    const Index second = t.is_lower ? half : 0, unknown = t.size - known;
    if (zeros < known) {
      substitute(t.block(first, known), x.from(first, 0), width, zeros);
      subtract_here({unknown, width, known, t.a.from(second, first), as_matrix(x.from(first, 0)),
                     nullptr, x.from(second, 0), Product<T>::kSubtract});
    }
    substitute(t.block(second, unknown), x.from(second, 0), width, zeros - std::min(zeros, known));
  }

  // The lower factor, from the lower triangle. If there is none, its diagonal has a NaN.
  void cholesky(Matrix<T> a, Index size, Rows<T> out) const {
    Scratch scratch;
    const Rows<T> upper = take_rows(scratch, size, size);
    copy(a.transposed(), size, size, upper);
    cholesky_in_place(upper, size);
    copy(as_matrix(upper).transposed(), size, size, out);
    for (Index i = 0; i < size; ++i) std::fill_n(out.from(i, i + 1).data, size - 1 - i, T(0));
  }

  // Both factors in one matrix, once each row i in turn has been exchanged with row pivots[i].
  void lu(Matrix<T> a, Index size, Rows<T> out, std::int32_t* pivots) const {
    copy(a, size, size, out);
    lu_in_place(out, size, pivots, 0, size);
  }

  static void exchange(Rows<T> x, Index i, Index j, Index width) {
    if (i != j) std::swap_ranges(x.from(i, 0).data, x.from(i, width).data, x.from(j, 0).data);
  }

 private:
  static constexpr Index kLine = 64 / sizeof(T), kLeaf = 32, kPanel = 16;
  static constexpr Index kStrip = 1024 / sizeof(T), kGramStrip = 64, kThinColumns = 3;

  static Index first_half(Index size) { return ceil_div(size / 2, kPanel) * kPanel; }

  // Working memory. Its rows are whole vectors, and do not all fall on the same sets of the cache.
  static Rows<T> take_rows(Scratch& scratch, Index rows, Index columns) {
    const Index stride = columns == 1 ? 1 : (ceil_div(columns, kLine) | 1) * kLine;
    return {scratch.take<T>(rows * stride), stride};
  }

  template <class Task>
  void each(Index count, double flops, const Task& task) const {
    parallel_for(count, threads_ > 1 ? flops / 24 : 0, task);
  }

  void copy(Matrix<T> from, Index rows, Index columns, Rows<T> to) const {
    if (columns > 1) return table_.copy(from, rows, columns, to);
    for (Index i = 0; i < rows; ++i) *to.from(i, 0).data = *from.from(i, 0).data;
  }

  void subtract_here(const Product<T>& p) const {
    Scratch scratch;
    if (p.c.stride > 1 || (p.a.row_stride != 1 && p.a.column_stride != 1))
      return products_.plain.product(p, scratch.take<T>(kProductScratchBytes / sizeof(T)));
    T* const terms = scratch.take<T>(p.m);  // for a vector, which is quicker as a row
    products_.plain.thin_product(
        {1, p.m, p.k, {p.b.data, p.k, 1}, p.a.transposed(), nullptr, {terms, p.m}});
    for (Index i = 0; i < p.m; ++i) p.c.data[i] -= terms[i];
  }

  // A few more columns make a row whole vectors, which is quicker. Working memory has room for it.
  Index whole_vectors(Index width) const {
    return ceil_div(width, products_.lanes) * products_.lanes;
  }

  void substitute_rows(Triangle<T> t, Rows<T> x, Index width) const {
    const bool is_vector = x.stride == 1;
    const Index last = t.size - 1, padded = is_vector ? 1 : whole_vectors(width);
    if (!t.is_lower) {  // in reverse, it is lower triangular
      t.a = {t.a.from(last, last).data, -t.a.row_stride, -t.a.column_stride};
      x = {x.from(last, 0).data, -x.stride};
    }
    for (Index i = 0; i <= last; ++i) {
      T* const row = x.from(i, 0).data;
      if (is_vector) {
        const T known = *row /= t.divisor(i);
        for (Index j = i + 1; j <= last; ++j) *x.from(j, 0).data -= *t.a.from(j, i).data * known;
      } else {
        table_.eliminate(row, padded, t.a.from(i, 0), as_matrix(x), i, t.divisor(i));
      }
    }
  }

  // out = inverse(t) @ b, where `out` may be `b`.
  void solve(const Triangle<T>& t, Matrix<T> b, Index columns, Rows<T> out) const {
    by_strips(b, t.size, columns, out, [&](Rows<T> x, Index, Index n) { substitute(t, x, n); });
  }

  // Makes the upper triangle of `a` its upper Cholesky factor, and spoils the lower one.
  void cholesky_in_place(Rows<T> a, Index size) const {
    if (size <= kLeaf) return cholesky_rows(a, size);
    const Index half = first_half(size), rest = size - half;
    const Rows<T> right = a.from(0, half), corner = a.from(half, half);
    cholesky_in_place(a, half);
    solve({as_matrix(a).transposed(), half, true, false}, as_matrix(right), rest, right);
    const Index strips = ceil_div(rest, kGramStrip);
    each(strips, double(rest) * rest * half, [&](Index task) {
      const Index strip = task % 2 ? task / 2 : strips - 1 - task / 2;  // long and short by turns
      const Index left = strip * kGramStrip, end = std::min(rest, left + kGramStrip);
      subtract_here({end, end - left, half, as_matrix(right).transposed(),
                     as_matrix(right.from(0, left)), nullptr, corner.from(0, left),
                     Product<T>::kSubtract});
    });
    cholesky_in_place(corner, rest);
  }

  // Makes `a` its LU factors, in `count` columns from `start` on. Rows are exchanged whole.
  void lu_in_place(Rows<T> a, Index size, std::int32_t* pivots, Index start, Index count) const {
    if (count <= kPanel) return lu_panel(a, size, pivots, start, count);
    const Index half = first_half(count), middle = start + half, rest = count - half;
    const Rows<T> right = a.from(start, middle);
    lu_in_place(a, size, pivots, start, half);
    solve({as_matrix(a.from(start, start)), half, true, true}, as_matrix(right), rest, right);
    const Index rows = size - middle, step = ceil_div(rows, threads_);
    each(ceil_div(rows, step), 2.0 * rows * rest * half, [&](Index task) {
      const Index top = middle + task * step;
      subtract_here({std::min(step, size - top), rest, half, as_matrix(a.from(top, start)),
                     as_matrix(right), nullptr, a.from(top, middle), Product<T>::kSubtract});
    });
    lu_in_place(a, size, pivots, middle, rest);
  }

  void cholesky_rows(Rows<T> a, Index size) const {
    const Index end = whole_vectors(size);
    for (Index i = 0; i < size; ++i) {
      const Index left = i / products_.lanes * products_.lanes;
      T* const row = a.from(i, 0).data;
      std::fill(row + size, row + end, T(0));
      const Matrix<T> above = as_matrix(a.from(0, left));
      table_.eliminate(row + left, end - left, as_matrix(a).transposed().from(i, 0), above, i, 1);
      table_.eliminate(row + left, end - left, above, above, 0, std::sqrt(row[i]));
    }
  }

  // The columns are worked on as rows, so that they are contiguous.
  void lu_panel(Rows<T> a, Index size, std::int32_t* pivots, Index start, Index count) const {
    Scratch scratch;
    const Index height = size - start;
    const Rows<T> panel = take_rows(scratch, count, height);
    table_.copy(as_matrix(a.from(start, start)).transposed(), count, height, panel);
    for (Index j = 0; j < count; ++j) {
      T* const column = panel.from(j, 0).data;
      for (Index k = 0; k < j; ++k) {
        for (Index i = k + 1; i < j; ++i) column[i] -= *panel.from(k, i).data * column[k];
      }
      const Matrix<T> earlier = as_matrix(panel.from(0, j));
      table_.eliminate(column + j, height - j, {column, 0, 1}, earlier, j, 1);
      const Index pivot = j + largest(column + j, height - j);
      pivots[start + j] = std::int32_t(start + pivot);
      exchange(a, start + j, start + pivot, size);
      for (Index k = 0; k < count; ++k)
        std::swap(*panel.from(k, j).data, *panel.from(k, pivot).data);
      table_.eliminate(column + j + 1, height - j - 1, earlier, earlier, 0, column[j]);
    }
    table_.copy(as_matrix(panel).transposed(), height, count, a.from(start, start));
  }

  // The place of the first element of the greatest magnitude.
  Index largest(const T* x, Index count) const {
    T most = 0;
    if (count > kLeaf) most = std::max(table_.max.run(x, count), -table_.min.run(x, count));
    for (Index i = 0; count <= kLeaf && i < count; ++i) most = std::max(most, std::abs(x[i]));
    const auto is_smaller = [=](T y) { return std::abs(y) < most; };  // no NaN is
    return std::find_if_not(x, x + count - 1, is_smaller) - x;
  }

  const Loops<T>& table_ = loops<T>();
  const Products<T>& products_ = products<T>();
  const Index threads_;
};

}  // namespace sg
