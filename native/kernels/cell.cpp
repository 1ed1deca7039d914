// One step of an LSTM or a GRU, whose products are given. All axes but the last count as examples.
#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kCostPerUnit = 24;

// The shape of `state`, with this many gates side by side.
Dims with_gates(const Array& state, Index gates) {
  require(state.rank() > 0, "cell: bad shapes");
  Dims shape = state.shape();
  shape.back() *= gates;
  return shape;
}

}  // namespace

Results cell(const Array& seen, const Array& recalled, const Array& before, bool is_lstm) {
  require(seen.shape() == with_gates(before, 3 + is_lstm) && recalled.shape() == seen.shape(),
          "cell: bad shapes");
  if (before.count() == 0) return std::nullopt;
  return with_float_type(common_dtype(seen, recalled, before), [&]<class T>(T) {
    const Index width = before.size(-1), rows = seen.size(-1);
    Arrays out{Array::result(before.shape(), seen.dtype())};
    if (is_lstm) out.push_back(Array::result(before.shape(), seen.dtype()));
    out.push_back(Array::result(with_gates(before, 4), seen.dtype()));
    const Array inputs = contiguous(seen), products = contiguous(recalled);
    const Array state = contiguous(before);
    const auto forward = (is_lstm ? loops<T>().lstm : loops<T>().gru).forward;
    parallel_ranges(before.count() / width, kCostPerUnit * width, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        T* const gates = out.back().data<T>() + i * 4 * width;
        std::copy_n(products.data<T>() + i * rows, rows, gates);
        forward({width, inputs.data<T>() + i * rows, state.data<T>() + i * width, gates,
                 out[0].data<T>() + i * width, out[is_lstm].data<T>() + i * width});
      }
    });
    return out;
  });
}

Results cell_backward(const Array& of_output, const Optional& of_cell, const Array& before,
                      const Array& after, const Array& gates) {
  require(gates.shape() == with_gates(before, 4) && after.shape() == before.shape() &&
              of_output.shape() == before.shape() &&
              (!of_cell || of_cell->shape() == before.shape()),
          "cell: bad shapes");
  if (before.count() == 0) return std::nullopt;
  return with_float_type(common_dtype(of_output, of_cell, before, after, gates), [&]<class T>(T) {
    const bool is_lstm = of_cell.has_value();
    const Index width = before.size(-1), rows = (3 + is_lstm) * width;
    Arrays out{Array::result(before.shape(), gates.dtype()),
               Array::result(with_gates(before, 3 + is_lstm), gates.dtype())};
    if (!is_lstm) out.push_back(Array::result(with_gates(before, 3), gates.dtype()));
    // The loop overwrites the gradients that it is given with those of the state before.
    const Array carried = is_lstm ? of_output.empty_like() : out[0];
    copy_into(carried, of_output);
    if (is_lstm) copy_into(out[0], *of_cell);
    const Array saved = contiguous(gates), old = contiguous(before), state = contiguous(after);
    const auto backward = (is_lstm ? loops<T>().lstm : loops<T>().gru).backward;
    parallel_ranges(before.count() / width, kCostPerUnit * width, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const Index at = i * width;
        backward({width, saved.data<T>() + 4 * at, old.data<T>() + at, state.data<T>() + at,
                  carried.data<T>() + at, out[0].data<T>() + at, out[1].data<T>() + i * rows,
                  out.back().data<T>() + i * rows});
      }
    });
    return out;
  });
}

}  // namespace sg
