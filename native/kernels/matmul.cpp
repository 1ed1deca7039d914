// Cuts matrix products into blocks for the threads.
#include <memory>

#include "kernels/kernels.h"
#include "runtime/isa.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// Runs `count` products of one size; locate(i) gives the operands of each.
template <class T, class Locate>
void multiply(Index count, Index m, Index n, Index k, const Locate& locate) {
  if (count == 0 || m == 0 || n == 0) return;
  const Loops<T>& table = loops<T>();
  const double work = double(count) * m * n * std::max<Index>(k, 1) / 12;
  const Index wanted = work < kParallelWork ? 1 : ceil_div(2 * thread_count(), count);

  // Columns are cut first: a block packs its own part of `b`, so cutting rows repeats that work.
  const Index row_tiles = ceil_div(m, table.tile_rows);
  const Index column_tiles = ceil_div(n, table.tile_columns);
  const Index across = std::clamp<Index>(column_tiles / 2, 1, wanted);
  const Index down = std::min(ceil_div(wanted, across), row_tiles);

  parallel_for(count * down * across, work, [&](Index task) {
    const Index row = task / across % down, column = task % across;
    const Index top = row_tiles * row / down * table.tile_rows;
    const Index left = column_tiles * column / across * table.tile_columns;

    Product<T> p = locate(task / across / down);
    p.m = std::min(m, row_tiles * (row + 1) / down * table.tile_rows) - top;
    p.n = std::min(n, column_tiles * (column + 1) / across * table.tile_columns) - left;
    p.a = p.a.from(top, 0);
    p.b = p.b.from(0, left);
    if (p.bias) p.bias += left;
    p.c += top * p.c_stride + left;
    table.product(p, static_cast<T*>(product_scratch()));
  });
}

template <class T>
void multiply(const Product<T>& p) {
  multiply<T>(1, p.m, p.n, p.k, [&](Index) { return p; });
}

// An array as a matrix: all its axes but the last count as rows.
template <class T>
struct Rows {
  explicit Rows(const Array& x)
      : array(x.rank() > 2 ? contiguous(x) : x),
        count(x.shape().product(0, x.rank() - 1)),
        matrix{array.data<T>(), x.rank() > 2 ? x.size(-1) : x.stride(-2), array.stride(-1)} {}

  Matrix<T> transposed() const { return {matrix.data, matrix.column_stride, matrix.row_stride}; }

  Array array;
  Index count;
  Matrix<T> matrix;
};

// x (..., k) @ b (k, n) + bias
template <class T>
Array rows_times(const Array& x, Matrix<T> b, Index n, const T* bias) {
  Dims shape = x.shape();
  shape.back() = n;
  const Array out = Array::empty(shape, x.dtype());
  const Rows<T> rows(x);
  multiply<T>({rows.count, n, x.size(-1), rows.matrix, b, bias, out.data<T>(), n});
  return out;
}

}  // namespace

void* product_scratch() {
  struct alignas(64) Scratch {
    char bytes[kProductScratchBytes];
  };
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch);
  return scratch->bytes;
}

Result matmul(const Array& a, const Array& b) {
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2), "matmul: bad shapes");
  return with_float_type(common_dtype(a, b), [&](auto zero) {
    using T = decltype(zero);
    const Index m = a.size(-2), n = b.size(-1), k = a.size(-1);
    if (b.rank() == 2) return rows_times<T>(a, Rows<T>(b).matrix, n, nullptr);

    const Dims batch = broadcast(a, b, 2);
    Dims shape = batch;
    shape.push(m), shape.push(n);
    const Array out = Array::empty(shape, a.dtype());
    multiply<T>(batch.product(), m, n, k, [&](Index index) {
      Matrix<T> left{a.data<T>(), a.stride(-2), a.stride(-1)};
      Matrix<T> right{b.data<T>(), b.stride(-2), b.stride(-1)};
      T* const c = out.data<T>() + index * m * n;
      for (int axis = batch.rank() - 1; axis >= 0; index /= batch[axis--]) {
        left.data += index % batch[axis] * a.stride(axis - shape.rank());
        right.data += index % batch[axis] * b.stride(axis - shape.rank());
      }
      return Product<T>{m, n, k, left, right, nullptr, c, n};
    });
    return out;
  });
}

Result linear(const Array& x, const Array& weight, const std::optional<Array>& bias) {
  require(x.rank() >= 1 && weight.rank() == 2 && x.size(-1) == weight.size(1) &&
              (!bias || bias->shape() == Dims{weight.size(0)}),
          "linear: bad shapes");
  if (bias && bias->dtype() != x.dtype()) return std::nullopt;
  return with_float_type(common_dtype(x, weight), [&](auto zero) {
    using T = decltype(zero);
    const Result offsets = bias ? Result(contiguous(*bias)) : std::nullopt;
    return rows_times<T>(x, Rows<T>(weight).transposed(), weight.size(0),
                         offsets ? offsets->data<T>() : nullptr);
  });
}

Result linear_input_backward(const Array& grad, const Array& weight) {
  require(grad.rank() >= 1 && weight.rank() == 2 && grad.size(-1) == weight.size(0),
          "linear_input_backward: bad shapes");
  return with_float_type(common_dtype(grad, weight), [&](auto zero) {
    using T = decltype(zero);
    return rows_times<T>(grad, Rows<T>(weight).matrix, weight.size(1), nullptr);
  });
}

Result linear_weight_backward(const Array& grad, const Array& x) {
  require(grad.rank() >= 1 && x.rank() >= 1, "linear_weight_backward: bad shapes");
  return with_float_type(common_dtype(grad, x), [&](auto zero) {
    using T = decltype(zero);
    const Rows<T> grads(grad), inputs(x);
    require(grads.count == inputs.count, "linear_weight_backward: bad shapes");
    const Index m = grad.size(-1), n = x.size(-1);
    const Array out = Array::empty({m, n}, x.dtype());
    multiply<T>({m, n, grads.count, grads.transposed(), inputs.matrix, nullptr, out.data<T>(), n});
    return out;
  });
}

}  // namespace sg
