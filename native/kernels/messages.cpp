// A graph network's step of message passing. Sorted by their targets, the edges are bags of rows.
#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

namespace sg {

Result pass_messages(const Array& table, const Array& sources, const Optional& scales,
                     const Array& targets, const Optional& start, Index count) {
  require(table.rank() == 2 && sources.rank() == 1 && targets.shape() == sources.shape() &&
              count >= 0 && (!scales || scales->shape() == Dims{sources.count(), 1}) &&
              (!start || start->shape() == Dims{count, table.size(1)}),
          "pass_messages: bad shapes");
  const Array from = contiguous(sources), to = contiguous(targets);
  if (common_dtype(from, to) != DType::I64 || !is_within(to, count)) return std::nullopt;
  const Index edges = from.count();
  const std::int64_t* const places = to.data<std::int64_t>();

  const std::optional<Result> out =
      with_float_type(common_dtype(table, scales, start), [&]<class T>(T) {
        // A counting sort by target. It advances `next`, which leaves the offsets in `starts`.
        const Array starts = zeroed(Array::empty({count + 2}, DType::I64));
        std::int64_t* const next = starts.data<std::int64_t>() + 1;
        for (Index i = 0; i < edges; ++i) ++next[places[i] + 1];
        std::partial_sum(next, next + count + 1, next);

        const Array indices = from.empty_like(), factors = Array::empty({edges}, table.dtype());
        const T one = 1, *const given = scales ? scales->data<T>() : &one;
        const Index step = scales ? scales->stride(0) : 0;
        bool is_finite = true;
        for (Index i = 0; i < edges; ++i) {
          const Index at = next[places[i]]++;
          indices.data<std::int64_t>()[at] = from.data<std::int64_t>()[i];
          is_finite &= std::isfinite(factors.data<T>()[at] = given[i * step]);
        }
        if (!is_finite)
          return Result();  // in a backward pass, zero times such a scale must be zero
        return bag_sums(contiguous(table), indices, starts.sliced(0, 0, count),
                        scales ? Optional(factors) : std::nullopt, count, -1, false, {});
      });
  if (!out || !*out) return std::nullopt;
  if (start) require(add_into(**out, *start).has_value(), "pass_messages: bad arrays");
  return *out;
}

}  // namespace sg
