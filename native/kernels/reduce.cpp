// Reductions over any axes, as trees of short runs: the rounding error of a sum grows with the
// logarithm of its length, and the tree does not depend on the number of threads.
#include <atomic>
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kRunLength = 4096, kColumnsPerTask = 1024;

// Reduces the middle axis of contiguous (outer, length, inner) memory. Where `op` changes its
// terms, `of_parts` is the plain reduction.
template <class T>
void reduce_middle(const Reduction<T>& op, const Array& x, Index outer, Index length, Index inner,
                   const Array& result, const Reduction<T>* of_parts = nullptr) {
  const Index run = inner == 1 ? kRunLength : kColumnLength;
  const Index parts = std::max<Index>(1, ceil_div(length, run));
  const Index strips = ceil_div(inner, kColumnsPerTask);
  const Array out = parts == 1 ? result : Array::empty({outer, parts, inner}, x.dtype());

  const Index cost = std::min(length, run) * std::min(inner, kColumnsPerTask);
  parallel_ranges(outer * parts * strips, cost, [&](Index begin, Index end) {
    if (inner == 1 && parts == 1) {  // with no division, for short rows
      for (Index i = begin; i < end; ++i)
        out.data<T>()[i] = op.run(x.data<T>() + i * length, length);
      return;
    }
    for (Index i = begin; i < end; ++i) {
      const Index row = i / strips, column = i % strips * kColumnsPerTask;
      const Index first = row % parts * run, count = std::min(run, length - first);
      const T* from = x.data<T>() + (row / parts * length + first) * inner + column;
      T* to = out.data<T>() + row * inner + column;
      if (inner == 1) *to = op.run(from, count);
      else op.columns(from, count, inner, to, std::min(kColumnsPerTask, inner - column));
    }
  });
  if (parts > 1) reduce_middle(of_parts ? *of_parts : op, out, outer, parts, inner, result);
}

// Reduces each element that a broadcast array repeats only once.
Result reduce_broadcast(Reduce kind, const Array& x, const std::vector<int>& axes,
                        const Dims& result_shape) {
  Array distinct = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.stride(axis) == 0) distinct = distinct.sliced(axis, 0, 1);
  }
  Dims kept = x.shape();
  double repeats = 1;
  for (int axis : axes) repeats *= std::exchange(kept[axis], 1) / distinct.size(axis);
  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array out = Array::result(result_shape, x.dtype());
    const Array once = *reduce(kind, distinct, axes, true);
    for (Index i = 0; kind == Reduce::Sum && i < once.count(); ++i) once.data<T>()[i] *= repeats;
    copy_into(out.reshaped(kept), once);
    return out;
  });
}

}  // namespace

Result reduce(Reduce kind, const Array& x, const std::vector<int>& axes, bool keepdims) {
  if (x.dtype() == DType::C64 && kind == Reduce::Sum) return complex_sum(x, axes, keepdims);
  if (x.dtype() == DType::I64 || x.dtype() == DType::Bool)
    return reduce_integers(kind, x, axes, keepdims);
  if (axes.empty()) return with_float_type(x.dtype(), [&](auto) { return *copy(x); });
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(axes[i] >= (i ? axes[i - 1] + 1 : 0) && axes[i] < x.rank(), "reduce: bad axes");
  }
  Dims result_shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = std::binary_search(axes.begin(), axes.end(), axis);
    if (!reduced || keepdims) result_shape.push(reduced ? 1 : x.size(axis));
  }
  if (is_large_broadcast(x)) return reduce_broadcast(kind, x, axes, result_shape);

  return with_float_type(x.dtype(), [&](auto zero) {
    const auto& table = loops<decltype(zero)>();
    const auto& op = kind == Reduce::Sum ? table.sum : kind == Reduce::Max ? table.max : table.min;
    Array current = contiguous(x);
    Dims shape = x.shape();
    // Each pass takes the last stretch of neighbouring axes.
    for (int remaining = int(axes.size()); remaining > 0;) {
      const int end = axes[--remaining] + 1;
      while (remaining > 0 && axes[remaining - 1] == axes[remaining] - 1) --remaining;
      const int begin = axes[remaining];

      const Index length = shape.product(begin, end);
      for (int axis = begin; axis < end; ++axis) shape[axis] = 1;
      const Array next =
          remaining ? Array::empty(shape, x.dtype()) : Array::result(result_shape, x.dtype());
      reduce_middle(op, current, shape.product(0, begin), length, shape.product(end, shape.rank()),
                    next);
      current = next;
    }
    return current;
  });
}

void sum_parts(const Array& parts, const Array& out) {
  with_float_type(out.dtype(), [&](auto zero) {
    reduce_middle(loops<decltype(zero)>().sum, parts, 1, parts.size(0), out.count(), out);
    return true;
  });
}

Result vector_norm(const Array& x, const std::vector<int>& axes, bool keepdims, double order) {
  if (is_large_broadcast(x)) return std::nullopt;
  const int count = int(axes.size()), begin = count ? axes[0] : -1, end = begin + count;
  if ((order != 1 && order != 2) || begin < 0 || end > x.rank() || axes.back() != end - 1)
    return small_norm(x, axes, keepdims, order);
  Dims shape = x.shape();
  for (int axis = end - 1; axis >= begin; --axis) {
    if (keepdims) shape[axis] = 1;
    else shape.erase(axis);
  }
  const Index outer = x.shape().product(0, begin), length = x.shape().product(begin, end),
              inner = x.shape().product(end, x.rank());
  std::atomic<bool> needs_scaling = false;  // only the squares of f64 can leave its range
  const Result out = with_float_type(x.dtype(), [&]<class T>(T) {
    const Array norms = Array::result(shape, x.dtype()), in = contiguous(x);
    const Loops<T>& table = loops<T>();
    reduce_middle(order == 1 ? table.sum_sizes : table.sum_squares, in, outer, length, inner, norms,
                  &table.sum);
    // A line whose squares have left the dtype's range is summed again in f64.
    const auto again = [&](Index i) {
      const T* const line = in.data<T>() + i / inner * length * inner + i % inner;
      double squares = 0;
      bool is_zero = true;
      for (Index k = 0; k < length * inner; k += inner)
        squares += double(line[k]) * line[k], is_zero &= line[k] == 0;
      if (sizeof(T) == 8 && !is_zero) needs_scaling = true;
      return squares;
    };
    parallel_ranges(order == 2 ? norms.count() : 0, 8, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        T& norm = norms.data<T>()[i];
        norm = is_in_range<T>(double(norm) / length) ? std::sqrt(norm) : T(std::sqrt(again(i)));
      }
    });
    return norms;
  });
  return needs_scaling ? std::nullopt : out;
}

Result sum_of_squares(const Arrays& arrays) {
  std::vector<std::pair<const Array*, Index>> pieces;
  for (const Array& x : arrays) {
    if (!x.contiguous() || (x.dtype() != DType::F32 && x.dtype() != DType::F64))
      return std::nullopt;
    for (Index at = 0; at < x.count(); at += kRunLength) pieces.emplace_back(&x, at);
  }
  const Array sums = Array::empty({Index(pieces.size())}, DType::F64);
  parallel_ranges(sums.count(), kRunLength, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Array& x = *pieces[i].first;
      const Index at = pieces[i].second;
      sums.data<double>()[i] = *with_float_type(x.dtype(), [&](auto zero) {
        using T = decltype(zero);
        return loops<T>().sum_of_squares(x.data<T>() + at, std::min(kRunLength, x.count() - at));
      });
    }
  });
  return reduce(Reduce::Sum, sums, {0}, false);
}

}  // namespace sg
