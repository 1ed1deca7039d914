// Cuts matrix products into blocks for the threads.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// Below this much of its own, a block's rows cost more in packing than they gain in balance.
constexpr Index kMinRows = 192;
constexpr Index kLongestProduct = 16 << 10;

template <class T>
bool has_unit_stride(Matrix<T> x) {
  return x.row_stride == 1 || x.column_stride == 1;
}

// A few rows or a few columns. The second is the first, transposed.
template <class T>
void multiply_thin(Product<T> p, bool few_rows) {
  Scratch scratch;
  const Index count = few_rows ? p.m : p.n, length = few_rows ? p.n : p.m;
  T* const rows = scratch.take<T>(count * p.k);
  loops<T>().copy(few_rows ? p.a : p.b.transposed(), count, p.k, {rows, p.k});
  if (few_rows) {
    p.a = {rows, p.k, 1};
    return loops<T>().thin_product(p);
  }
  T* const c = scratch.take<T>(count * length);
  loops<T>().thin_product(
      {count, length, p.k, {rows, p.k, 1}, p.a.transposed(), nullptr, {c, length}});
  for (Index i = 0; i < length; ++i) {
    for (Index j = 0; j < count; ++j)
      *p.c.from(i, j).data = c[j * length + i] + (p.bias ? p.bias[j] : 0);
  }
}

// Calls run(p), or sums it over the halves of a long product: a running sum would lose its terms.
template <class T, class Run>
void pairwise(Product<T> p, const Run& run) {
  if (p.k <= kLongestProduct) return run(p);
  Scratch scratch;
  const Index half = p.k / 2;
  const Rows<T> rest{scratch.take<T>(p.m * p.n), p.n};
  pairwise<T>({p.m, p.n, p.k - half, p.a.from(0, half), p.b.from(half, 0), nullptr, rest}, run);
  p.k = half;
  pairwise(p, run);
  for (Index i = 0; i < p.m; ++i)
    loops<T>().add_into(p.c.from(i, 0).data, rest.from(i, 0).data, p.n);
}

// Runs `count` products of one size; locate(i) gives the operands of each. finish(top, left, rows,
// columns) follows each block, on the thread that has it in its cache.
template <class T, class Locate, class Finish>
void multiply(Index count, Index m, Index n, Index k, const Locate& locate, const Finish& finish) {
  if (count == 0 || m == 0 || n == 0) return;
  const Loops<T>& table = loops<T>();
  const Product<T> first = locate(0);
  const bool few_rows = m <= kThin && m <= n && has_unit_stride(first.b);
  const bool few_columns = !few_rows && n <= kThin && k >= 16 && has_unit_stride(first.a);
  const double work = double(count) * std::max<Index>(k, 1) *
                      (few_rows || few_columns ? std::max(m, n) : double(m) * n / 12);
  const Index threads = work < kParallelWork ? 1 : ceil_div(thread_count(), count);

  // A tall product is cut by rows, which its neighbours in a model are too. But each block packs
  // its own part of `b`, so a short one is cut by columns.
  const Index row_tiles = ceil_div(m, table.tile_rows);
  const Index column_tiles = ceil_div(n, table.tile_columns);
  Index down = few_columns ? threads : std::clamp<Index>(m / kMinRows, 1, threads);
  Index across = few_rows ? threads : ceil_div(n, table.block_columns);
  across = std::min(ceil_div(across * down, threads) * threads / down, column_tiles);
  down = std::min(std::max(down, ceil_div(threads, across)), row_tiles);

  parallel_for(count * down * across, work, [&](Index task) {
    const Index row = task / across % down, column = task % across;
    const Index top = row_tiles * row / down * table.tile_rows;
    const Index left = column_tiles * column / across * table.tile_columns;

    Product<T> p = locate(task / across / down);
    p.m = std::min(m, row_tiles * (row + 1) / down * table.tile_rows) - top;
    p.n = std::min(n, column_tiles * (column + 1) / across * table.tile_columns) - left;
    p.a = p.a.from(top, 0);
    p.b = p.b.from(0, left);
    p.c = p.c.from(top, left);
    if (p.bias) p.bias += left;
    pairwise(p, [&](const Product<T>& part) {
      if (few_rows || few_columns) multiply_thin(part, few_rows);
      else table.product(part, Scratch().take<T>(kProductScratchBytes / sizeof(T)));
    });
    finish(top, left, p.m, p.n);
  });
}

void nothing(Index, Index, Index, Index) {}

// An array as a matrix: all its axes but the last count as rows.
Array as_rows(const Array& x) {
  if (x.rank() == 2) return x;
  return contiguous(x).reshaped({x.shape().product(0, x.rank() - 1), x.size(-1)});
}

Array result_with_columns(const Array& x, Index columns) {
  Dims shape = x.shape();
  shape.back() = columns;
  return Array::result(shape, x.dtype());
}

// out = x (..., k) @ b (k, n) + bias
template <class T, class Finish>
void rows_times(const Array& x, Matrix<T> b, const Optional& bias, const Array& out,
                const Finish& finish) {
  const Array a = as_rows(x);
  const Optional offsets = contiguous(bias);
  const Product<T> p{a.size(0),
                     out.size(-1),
                     a.size(1),
                     a.matrix<T>(),
                     b,
                     offsets ? offsets->data<T>() : nullptr,
                     {out.data<T>(), out.size(-1)}};
  multiply<T>(1, p.m, p.n, p.k, [&](Index) { return p; }, finish);
}

DType check_linear(const Array& x, const Array& weight, const Optional& bias) {
  require(x.rank() >= 1 && weight.rank() == 2 && x.size(-1) == weight.size(1) &&
              (!bias || bias->shape() == Dims{weight.size(0)}),
          "linear: bad shapes");
  return common_dtype(x, weight, bias);
}

}  // namespace

Result matmul(const Array& a, const Array& b) {
  if (b.rank() == 2) return linear(a, b.swapped(0, 1), std::nullopt);
  if (a.rank() == 1 && b.rank() > 2) return std::nullopt;
  if (b.rank() == 1) {  // a column, whose axis the result does not keep
    const Result column = linear(a, contiguous(b).reshaped({1, b.size(0)}), std::nullopt);
    return column ? Result(column->reshaped({a.shape().data(), a.rank() - 1})) : std::nullopt;
  }
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2), "matmul: bad shapes");
  return with_float_type(common_dtype(a, b), [&](auto zero) {
    using T = decltype(zero);
    const Index m = a.size(-2), n = b.size(-1), k = a.size(-1);
    const Dims batch = broadcast(a, b, 2);
    Dims shape = batch;
    shape.push(m);
    shape.push(n);
    const Array out = Array::result(shape, a.dtype());
    const auto locate = [&](Index i) {
      return Product<T>{m,
                        n,
                        k,
                        a.matrix<T>(batch, i),
                        b.matrix<T>(batch, i),
                        nullptr,
                        {out.data<T>() + i * m * n, n}};
    };
    multiply<T>(batch.product(), m, n, k, locate, nothing);
    return out;
  });
}

Result weighted_sum(const Array& weights, const Array& rows) {
  const Result out = matmul(weights, rows);
  if (!out) return out;
  // Only a NaN can have come from a weight of zero, and it shows in the total.
  const Array total = Array::empty({}, out->dtype());
  sum_parts(out->reshaped({out->count(), 1}), total);
  const bool has_nan =
      *with_float_type(total.dtype(), [&]<class T>(T) { return std::isnan(*total.data<T>()); });
  return has_nan ? std::nullopt : out;
}

Result outer(const Array& a, const Array& b) {
  require(a.rank() == 1 && b.rank() == 1, "outer: bad shapes");
  if (a.count() * b.count() > kSmall) return std::nullopt;
  return with_float_type(common_dtype(a, b), [&]<class T>(T) {
    const Array out = Array::result({a.count(), b.count()}, a.dtype());
    T* to = out.data<T>();
    for (Index i = 0; i < a.count(); ++i) {
      for (Index j = 0; j < b.count(); ++j)
        *to++ = a.data<T>()[i * a.stride(0)] * b.data<T>()[j * b.stride(0)];
    }
    return out;
  });
}

Result linear(const Array& x, const Array& weight, const Optional& bias) {
  return with_float_type(check_linear(x, weight, bias), [&](auto zero) {
    const Array out = result_with_columns(x, weight.size(0));
    rows_times(x, weight.matrix<decltype(zero)>().transposed(), bias, out, nothing);
    return out;
  });
}

Result linear_weight_backward(const Array& grad, const Array& x) {
  require(grad.rank() >= 1 && x.rank() >= 1, "linear_weight_backward: bad shapes");
  const Array left = as_rows(grad), right = as_rows(x);
  const Index m = left.size(1), n = right.size(1), k = left.size(0);
  require(k == right.size(0), "linear_weight_backward: bad shapes");
  if (k < 2 * kMinRows || m * n > k * std::max(m, n) / 2) return matmul(left.swapped(0, 1), right);

  // Many rows and a small result: each half of the rows is summed where its neighbours left it.
  return with_float_type(common_dtype(left, right), [&](auto zero) {
    using T = decltype(zero);
    const Array out = Array::result({m, n}, x.dtype()), second = out.empty_like();
    const auto locate = [&](Index half) {
      const Index first = half * (k / 2);
      return Product<T>{m,
                        n,
                        half ? k - first : k / 2,
                        left.matrix<T>().from(first, 0).transposed(),
                        right.matrix<T>().from(first, 0),
                        nullptr,
                        {(half ? second : out).data<T>(), n}};
    };
    multiply<T>(2, m, n, k / 2, locate, nothing);
    add_into(out, second);
    return out;
  });
}

Results linear_chain(const Array& x, const Array& weight, const Optional& bias,
                     const Formula& formula, const Arrays& others) {
  require(int(others.size()) + 1 == formula.inputs, "fused_elementwise: bad formula");
  return with_float_type(check_linear(x, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    Arrays results;
    results.reserve(1 + formula.shapes.size());
    const Array& out = results.emplace_back(result_with_columns(x, weight.size(0)));
    const Array* pointers[Formula::kMaxInputs] = {&out};
    for (int i = 1; i < formula.inputs; ++i) pointers[i] = &others[i - 1];
    const std::span<const Array* const> inputs(pointers, formula.inputs);
    require(together(inputs) == std::pair(out.shape(), out.dtype()),
            "fused_elementwise: bad shapes");
    for (const Step& step : formula.steps) {
      require(step.use <= Step::kStored, "fused_elementwise: bad formula");
      if (step.use) results.push_back(Array::result(out.shape(), result_dtype(step, out.dtype())));
    }

    const Index n = out.size(-1);
    rows_times(x, weight.matrix<T>().transposed(), bias, out,
               [&](Index top, Index left, Index rows, Index columns) {
                 FusedLoop<T> loop(formula.steps, inputs, out.shape(), results.data() + 1);
                 if (columns == n) return loop.run(top * n, (top + rows) * n);
                 for (Index i = top + rows - 1; i >= top; --i) {  // the newest first
                   loop.run(i * n + left, i * n + left + columns);
                 }
               });
    return results;
  });
}

}  // namespace sg
