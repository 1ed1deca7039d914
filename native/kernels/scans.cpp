// What goes along one axis in order: sorting, and running sums.
#include <bit>
#include <limits>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// An unsigned number in the order of `x`, with one zero, and every NaN at the top.
template <class T>
auto key_of(T x) {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Key kSign = Key(1) << (8 * sizeof(T) - 1);
  const Key bits = std::bit_cast<Key>(x + T(0));
  if constexpr (std::is_integral_v<T>) return bits ^ kSign;
  return x != x ? ~Key(0) : bits & kSign ? ~bits : bits | kSign;
}

// Stable, a byte at a time from the lowest. Gives whichever of the two arrays holds the result.
template <class Item>
Item* radix_sorted(Item* items, Item* room, Index count) {
  for (unsigned shift = 0; shift < 8 * sizeof items->first; shift += 8, std::swap(items, room)) {
    Index starts[257] = {};
    for (Index i = 0; i < count; ++i) ++starts[1 + (items[i].first >> shift & 255)];
    for (int digit = 0; digit < 256; ++digit) starts[digit + 1] += starts[digit];
    for (Index i = 0; i < count; ++i) room[starts[items[i].first >> shift & 255]++] = items[i];
  }
  return items;
}

}  // namespace

Results sort(const Array& x, int axis, bool descending, Index count) {
  require(axis >= 0 && axis < x.rank() && count >= 0 && count <= x.size(axis), "sort: bad shapes");
  const Index length = x.size(axis), inner = x.shape().product(axis + 1, x.rank());
  if (x.count() == 0 || length > std::numeric_limits<std::uint32_t>::max()) return std::nullopt;
  const auto sorted_as = [&](auto zero) {
    using T = decltype(zero);
    using Item = std::pair<decltype(key_of(zero)), std::uint32_t>;
    Dims shape = x.shape();
    shape[axis] = count;
    const Array values = Array::result(shape, x.dtype()), order = Array::result(shape, DType::I64);
    const Array in = contiguous(x);
    parallel_ranges(x.count() / length, 16 * length, [&](Index begin, Index end) {
      Scratch scratch;
      Item* const items = scratch.take<Item>(2 * length);
      for (Index line = begin; line < end; ++line) {
        const T* const from = in.data<T>() + line / inner * length * inner + line % inner;
        for (Index i = 0; i < length; ++i) {
          items[i] = {descending ? ~key_of(from[i * inner]) : key_of(from[i * inner]), i};
        }
        const Item* sorted = items;
        if (length < 64 || 32 * count < length) {
          std::partial_sort(items, items + count, items + length);
        } else {
          sorted = radix_sorted(items, items + length, length);
        }
        const Index first = line / inner * count * inner + line % inner;
        for (Index i = 0; i < count; ++i) {
          values.data<T>()[first + i * inner] = from[sorted[i].second * inner];
          order.data<std::int64_t>()[first + i * inner] = sorted[i].second;
        }
      }
    });
    return Arrays{values, order};
  };
  return x.dtype() == DType::I64 ? sorted_as(Index{}) : with_float_type(x.dtype(), sorted_as);
}

Result cumsum(const Array& x, std::optional<int> along) {
  if (!along) return x.contiguous() ? cumsum(x.reshaped({x.count()}), 0) : std::nullopt;
  const int axis = *along;
  require(axis >= -x.rank() && axis < x.rank(), "cumsum: bad axes");
  if (x.count() == 0) return std::nullopt;
  const Index length = x.size(axis);
  const Index inner = x.shape().product((axis + x.rank()) % x.rank() + 1, x.rank());
  return with_float_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    constexpr Index kStrip = 256;
    const Array out = Array::result(x.shape(), x.dtype()), in = contiguous(x);
    const Index strips = ceil_div(inner, kStrip), tasks = x.count() / length / inner * strips;
    parallel_ranges(tasks, 4 * length * std::min(inner, kStrip), [&](Index begin, Index end) {
      for (Index task = begin; task < end; ++task) {
        const Index column = task % strips * kStrip, width = std::min(kStrip, inner - column);
        const Index first = task / strips * length * inner + column;
        const T* const from = in.data<T>() + first;
        T* const to = out.data<T>() + first;
        double total = -0.0, totals[kStrip];  // to which adding changes nothing, not even a sign
        if (inner == 1) {
          for (Index i = 0; i < length; ++i) to[i] = T(total += from[i]);
          continue;
        }
        std::fill_n(totals, width, total);
        for (Index i = 0; i < length * inner; i += inner) {
          for (Index j = 0; j < width; ++j) to[i + j] = T(totals[j] += from[i + j]);
        }
      }
    });
    return out;
  });
}

}  // namespace sg
