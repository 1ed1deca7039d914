// Cuts elementwise work into tasks for the threads.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kTaskLength = 16 << 10;

// Read a block at a time, a large transposed operand would cost a cache line for each element.
bool is_better_copied(const Array& x) {
  return std::abs(x.stride(-1)) >= 16 && x.stride(-2) == 1 && x.count() >= kTaskLength;
}

}  // namespace

std::pair<Dims, DType> together(std::span<const Array* const> inputs) {
  int rank = 0;
  DType dtype = DType::Bool;
  for (const Array* x : inputs) {
    rank = std::max(rank, x->rank());
    if (x->dtype() == DType::Bool) continue;
    dtype = dtype == DType::Bool || dtype == x->dtype() ? x->dtype() : DType::Other;
  }
  Dims shape;
  for (int axis = -rank; axis < 0; ++axis) {
    shape.push(1);
    for (const Array* x : inputs) {
      if (shape.back() == 1) shape.back() = x->size(axis);
      require(x->size(axis) == 1 || x->size(axis) == shape.back(), "the operands do not broadcast");
    }
  }
  return {shape, dtype};
}

void prepare(Formula& formula) {
  const int inputs = formula.inputs, count = int(formula.steps.size());
  require(inputs > 0 && inputs <= Formula::kMaxInputs && count <= Formula::kMaxSteps &&
              formula.period > 0,
          "fused_elementwise: bad formula");
  std::vector<int> last_read(inputs + count), busy_until;
  std::size_t results = 0;
  for (int i = 0; i < count; ++i) {
    const Step& step = formula.steps[i];
    results += step.use != Step::kNone;
    for (int operand : step.operands) {
      require(operand >= 0 && operand < inputs + i, "fused_elementwise: bad formula");
      last_read[operand] = i;
    }
  }
  require(results == formula.shapes.size(), "fused_elementwise: bad formula");
  for (int i = 0; i < count; ++i) {
    auto slot = std::find_if(busy_until.begin(), busy_until.end(), [=](int n) { return n <= i; });
    if (slot == busy_until.end()) slot = busy_until.insert(slot, 0);
    *slot = last_read[inputs + i];
    formula.steps[i].slot = int(slot - busy_until.begin());
  }
}

Result elementwise(int function, std::span<const Array* const> inputs, double constant) {
  const auto both = together(inputs);
  const Dims& shape = both.first;
  const int last = int(inputs.size()) - 1;
  const Step step{function, {0, std::min(1, last), std::min(2, last)}, constant, Step::kStored};
  for (int i = 0; i <= last; ++i) {
    if (!is_better_copied(*inputs[i])) continue;
    const Array copied = contiguous(*inputs[i]);
    std::vector<const Array*> better(inputs.begin(), inputs.end());
    better[i] = &copied;
    return elementwise(function, better, constant);
  }
  return with_float_type(both.second, [&](auto zero) {
    const Array out = Array::result(shape, result_dtype(step, both.second));
    parallel_ranges(out.count(), 1, [&](Index begin, Index end) {
      FusedLoop<decltype(zero)>({&step, 1}, inputs, shape, &out).run(begin, end);
    });
    return out;
  });
}

Results fused_elementwise(const Formula& formula, const Arrays& arrays) {
  require(int(arrays.size()) == formula.inputs, "fused_elementwise: bad formula");
  const Array* pointers[Formula::kMaxInputs];
  for (int i = 0; i < formula.inputs; ++i) pointers[i] = &arrays[i];
  const std::span<const Array* const> inputs(pointers, formula.inputs);
  const auto both = together(inputs);
  const Index count = both.first.product(), period = formula.period;
  if (count == 0) return std::nullopt;
  require(count % period == 0, "fused_elementwise: bad shapes");
  const Index stretch = kColumnLength * period, grain = ceil_div(kTaskLength, stretch) * stretch;
  const Index tasks = ceil_div(count, grain);

  return with_float_type(both.second, [&](auto zero) {
    Arrays results, outputs;
    results.reserve(formula.shapes.size());
    outputs.reserve(formula.shapes.size());
    for (const Step& step : formula.steps) {
      if (step.use == Step::kNone) continue;
      const Array& result = results.emplace_back(
          Array::result(formula.shapes[results.size()], result_dtype(step, both.second)));
      const Index sizes[] = {0, count, 1, count / period, period};
      require(result.count() == sizes[step.use], "fused_elementwise: bad shapes");
      const Index parts = step.use == Step::kTotal ? tasks : ceil_div(count, stretch);
      const bool has_parts = step.use == Step::kTotal || step.use == Step::kColumnSums;
      outputs.push_back(!has_parts   ? result
                        : parts == 1 ? zeroed(result)
                                     : zeroed(Array::empty({parts, result.count()}, both.second)));
    }
    parallel_for(tasks, double(count) * formula.steps.size(), [&](Index task) {
      FusedLoop<decltype(zero)>(formula.steps, inputs, both.first, outputs.data(), period, task)
          .run(task * grain, std::min(count, (task + 1) * grain));
    });
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (outputs[i].data<char>() != results[i].data<char>()) sum_parts(outputs[i], results[i]);
    }
    return results;
  });
}

Dropout dropout_of(const Array& key, double p) {
  require(key.dtype() == DType::I64 && key.rank() == 1 && key.count() >= 2 && p >= 0 && p <= 1,
          "dropout: bad key or probability");
  const std::int64_t* const words = key.data<std::int64_t>();
  return {{std::uint32_t(words[0]), std::uint32_t(words[key.stride(0)])},
          std::uint32_t(std::ceil(p * 0x1p24)),
          p < 1 ? 1 / (1 - p) : 0};
}

Result dropout(const Array& x, const Array& key, double p) {
  const Dropout drop = dropout_of(key, p);
  return with_float_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Array in = contiguous(x), out = Array::result(x.shape(), x.dtype());
    parallel_ranges(x.count(), 4, [&](Index begin, Index end) {
      loops<T>().dropout(drop, begin, in.data<T>() + begin, out.data<T>() + begin, end - begin);
    });
    return out;
  });
}

}  // namespace sg
