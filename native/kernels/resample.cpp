// Padding and resizing: each output copies one input, or blends a few.
#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// The input that a place before or after an axis of this size copies.
Index folded(Index place, Index size, const std::string& mode) {
  if (mode == "edge" || size == 1) return std::clamp<Index>(place, 0, size - 1);
  const Index period = mode == "wrap" ? size : 2 * size - (mode == "reflect" ? 2 : 0);
  place = (place % period + period) % period;
  return place < size ? place : period - place - (mode == "symmetric");
}

// The outputs from `begin` to `end` of `Count` rows, which share the reading of the matrix.
template <int Count, class T>
void blend_scalars(const Sparse<T> matrix, Index begin, Index end, Matrix<T> in, Rows<T> out) {
  for (Index i = begin; i < end; ++i) {
    const Index first = matrix.starts[i], last = matrix.starts[i + 1];
    T sums[Count];
    std::fill_n(sums, Count, first < last ? T(-0.0) : T(0));  // so that a copied -0.0 stays one
    for (Index k = first; k < last; ++k) {
      const T* const column = in.data + matrix.columns[k];
      for (int n = 0; n < Count; ++n) sums[n] += matrix.weights[k] * column[n * in.row_stride];
    }
    for (int n = 0; n < Count; ++n) *out.from(n, i).data = sums[n];
  }
}

template <class T>
void blend_one_by_one(const Sparse<T>& matrix, const Array& in, const Array& out) {
  constexpr Index kRows = 4, kColumns = 4096;
  const Index inputs = in.size(-1), outputs = out.size(-1), rows = in.count() / inputs;
  const Index strips = ceil_div(outputs, kColumns);
  const Index cost = 2 * std::min(rows, kRows) * matrix.starts[outputs] / strips;
  parallel_ranges(ceil_div(rows, kRows) * strips, cost, [&](Index first, Index last) {
    for (Index task = first; task < last; ++task) {
      const Index top = task / strips * kRows, begin = task % strips * kColumns;
      const Index height = top + kRows <= rows ? kRows : 1;
      const auto blend = height == kRows ? blend_scalars<kRows, T> : blend_scalars<1, T>;
      for (Index row = top; row < std::min(top + kRows, rows); row += height) {
        blend(matrix, begin, std::min(begin + kColumns, outputs),
              {in.data<T>() + row * inputs, inputs, 1}, {out.data<T>() + row * outputs, outputs});
      }
    }
  });
}

// The elements along the last axis are neighbours, so a vector cannot hold the same one of several
// rows. A few rows at a time are therefore transposed, blended, and transposed back.
template <class T>
void blend_last_axis(const Sparse<T>& matrix, const Array& in, const Array& out) {
  const Index inputs = in.size(-1), outputs = out.size(-1), rows = in.count() / inputs;
  // That does not pay for very few rows, or where few outputs pass over many inputs.
  const bool is_sparse = 3 * outputs <= inputs && matrix.starts[outputs] < inputs;
  if (rows < 4 || is_sparse) return blend_one_by_one(matrix, in, out);
  const Index height = std::min<Index>(rows, inputs + outputs <= 1024 ? 32 : 16);
  const Loops<T>& table = loops<T>();
  parallel_ranges(ceil_div(rows, height), height * (inputs + outputs), [&](Index begin, Index end) {
    Scratch scratch;
    T *const from = scratch.take<T>(inputs * height), *const to = scratch.take<T>(outputs * height);
    for (Index row = begin * height; row < std::min(end * height, rows); row += height) {
      const Index count = std::min(height, rows - row);
      table.copy({in.data<T>() + row * inputs, 1, inputs}, inputs, count, {from, height});
      table.blend(matrix, 0, outputs, {from, height, 1}, count, {to, height});
      table.copy({to, 1, height}, count, outputs, {out.data<T>() + row * outputs, outputs});
    }
  });
}

template <class T>
void blend_inner_axis(const Sparse<T>& matrix, const Array& in, const Array& out, int axis) {
  const Index inputs = in.size(axis), outputs = out.size(axis);
  const Index width = in.shape().product(axis + 1, in.rank());
  const Index cost = width * ceil_div(matrix.starts[outputs], outputs);
  const auto blend = loops<T>().blend;
  parallel_ranges(out.count() / width, cost, [&](Index begin, Index end) {
    for (Index plane = begin / outputs; plane * outputs < end; ++plane) {
      const Index first = plane * outputs;
      blend(matrix, std::max<Index>(begin - first, 0), std::min(end - first, outputs),
            {in.data<T>() + plane * inputs * width, width, 1}, width,
            {out.data<T>() + first * width, width});
    }
  });
}

}  // namespace

Result pad(const Array& x, const std::vector<Padding>& steps, const std::string& mode) {
  if (steps.empty() || x.dtype() == DType::Other || x.count() == 0 || x.count() > kSmall)
    return std::nullopt;
  Result padded = contiguous(x);
  for (const auto& [axis, size, widths] : steps) {
    const auto [before, after] = widths;
    require(size > 0 && before >= 0 && after >= 0, "pad: bad widths");
    if (!padded || before > kSmall || after > kSmall) return std::nullopt;
    const Array places = Array::empty({before + size + after}, DType::I64);
    for (Index i = 0; i < places.count(); ++i)
      places.data<std::int64_t>()[i] = folded(i - before, size, mode);
    padded = gather(*padded, {places}, {}, {}, axis, false, false, {});
  }
  return padded;
}

Result resample(const Array& x, const Array& starts, const Array& columns, const Array& weights,
                int axis) {
  require(axis < 0 && axis >= -x.rank() && common_dtype(starts, columns) == DType::I64 &&
              starts.contiguous() && columns.contiguous() && weights.contiguous() &&
              starts.count() > 1 && columns.count() == weights.count(),
          "resample: bad arguments");
  const Index inputs = x.size(axis), outputs = starts.count() - 1, count = columns.count();
  const std::int64_t* const first = starts.data<std::int64_t>();
  std::int64_t signs = 0;  // negative once any difference is, in a loop that is vectorised
  for (Index i = 0; i < outputs; ++i) signs |= first[i + 1] - first[i];
  require(first[0] == 0 && first[outputs] == count && signs >= 0 && is_within(columns, inputs),
          "resample: bad matrix");
  return with_float_type(common_dtype(x, weights), [&]<class T>(T) {
    Dims shape = x.shape();
    shape[x.rank() + axis] = outputs;
    const Array out = Array::result(shape, x.dtype());
    const Sparse<T> matrix{first, columns.data<std::int64_t>(), weights.data<T>()};
    if (out.count() == 0) return out;
    if (axis == -1) blend_last_axis(matrix, contiguous(x), out);
    else blend_inner_axis(matrix, contiguous(x), out, x.rank() + axis);
    return out;
  });
}

}  // namespace sg
