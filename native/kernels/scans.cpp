// What goes along one axis in order: sorting, searching, and running totals.
#include <bit>
#include <cmath>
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
  for (unsigned shift = 0; shift < 8 * sizeof items->first; shift += 8) {
    Index starts[257] = {};
    for (Index i = 0; i < count; ++i) ++starts[1 + (items[i].first >> shift & 255)];
    if (starts[1 + (items[0].first >> shift & 255)] == count) continue;  // as in small ints
    for (int digit = 0; digit < 256; ++digit) starts[digit + 1] += starts[digit];
    for (Index i = 0; i < count; ++i) room[starts[items[i].first >> shift & 255]++] = items[i];
    std::swap(items, room);
  }
  return items;
}

// Calls step(state, at, i) for each element of a contiguous array, in order along `axis`. `at` is
// its place in the array, and `i` along the axis. Each line has a state of its own.
template <class State, class Step>
void scan(const Dims& shape, int axis, bool backwards, State start, Index cost, const Step& step) {
  constexpr Index kStrip = 256, kLines = 4;
  const Index length = shape[axis], outer = shape.product(0, axis);
  const Index inner = shape.product(axis + 1, shape.rank()), strips = ceil_div(inner, kStrip);
  // Several lines, which start `apart`, take each step together, so that none waits for its last.
  const auto in_step = [=](auto& states, Index first, auto lines, auto apart) {
    std::fill_n(states, Index(lines), start);
    for (Index n = 0; n < length; ++n) {
      const Index i = backwards ? length - 1 - n : n;
      for (Index j = 0; j < lines; ++j) step(states[j], first + i * inner + j * apart, i);
    }
  };
  using One = std::integral_constant<Index, 1>;
  if (inner == 1) {
    parallel_ranges(ceil_div(outer, kLines), cost * length * kLines, [&](Index begin, Index end) {
      Index line = begin * kLines;
      const Index last = std::min(end * kLines, outer);
      for (State states[kLines]; line + kLines <= last; line += kLines)
        in_step(states, line * length, std::integral_constant<Index, kLines>(), length);
      for (State state[1]; line < last; ++line) in_step(state, line * length, One(), length);
    });
    return;
  }
  const Index work = cost * length * std::min(inner, kStrip);
  parallel_ranges(outer * strips, work, [&](Index begin, Index end) {
    State states[kStrip];
    for (Index task = begin; task < end; ++task) {
      const Index column = task % strips * kStrip, width = std::min(kStrip, inner - column);
      in_step(states, task / strips * length * inner + column, width, One());
    }
  });
}

// The results of next(state, element) along an axis, or through the flattened array.
template <class State, class Next>
Result running(const Array& x, std::optional<int> axis, State start, Index cost, const Next& next) {
  require(!axis || (*axis >= 0 && *axis < x.rank()), "scan: bad axes");
  if (x.count() == 0) return std::nullopt;
  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array out = Array::result(axis ? x.shape() : Dims{x.count()}, x.dtype());
    const Array in = contiguous(x);
    scan(out.shape(), axis.value_or(0), false, start, cost,
         [&, from = in.data<T>(), to = out.data<T>()](State& state, Index at, Index) {
           to[at] = T(next(state, from[at]));
         });
    return out;
  });
}

// Zero times an infinity or a NaN is zero.
double times_either(double a, double b) {
  const double product = a * b;
  if (product == product) [[likely]]
    return product;
  return a == 0 || b == 0 ? 0 : product;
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

Result searchsorted(const Array& sorted, const Array& values, bool is_right) {
  require(sorted.rank() > 0, "searchsorted: bad shapes");
  if (sorted.count() == 0 || values.count() == 0) return std::nullopt;
  const Index length = sorted.size(-1), rows = sorted.count() / length;
  require(values.count() % rows == 0, "searchsorted: bad shapes");
  const auto searched_as = [&]<class T>(T) {
    const Array out = Array::result(values.shape(), DType::I64);
    const Array table = contiguous(sorted), wanted = contiguous(values);
    const Index width = values.count() / rows;
    parallel_ranges(values.count(), 32, [&](Index begin, Index end) {
      // Several searches take their steps together, so that none waits for its own reads.
      constexpr Index kGroup = 8;
      for (Index first = begin, count; first < end; first += count) {
        const Index row = first / width;
        count = std::min({kGroup, end - first, (row + 1) * width - first});
        const T *const line = table.data<T>() + row * length, *const own = wanted.data<T>() + first;
        const auto is_before = [=](T a, T b) {  // a NaN is the largest
          return is_right ? (a <= b) | (b != b) : (a < b) | ((b != b) & (a == a));
        };
        Index found[kGroup] = {};
        for (Index left = length; left > 1; left -= left / 2) {
          for (Index i = 0; i < count; ++i)
            found[i] += left / 2 * is_before(line[found[i] + left / 2 - 1], own[i]);
        }
        for (Index i = 0; i < count; ++i)
          out.data<std::int64_t>()[first + i] = found[i] + is_before(line[found[i]], own[i]);
      }
    });
    return out;
  };
  const DType dtype = common_dtype(sorted, values);
  return dtype == DType::I64 ? searched_as(Index{}) : with_float_type(dtype, searched_as);
}

Result cumsum(const Array& x, std::optional<int> axis) {
  // Adding to -0 changes nothing, not even a sign.
  return running(x, axis, -0.0, 4, [](double& total, double next) { return total += next; });
}

Result cumprod(const Array& x, std::optional<int> axis) {
  return running(x, axis, 1.0, 4, [](double& total, double next) { return total *= next; });
}

Result logcumsumexp(const Array& x, std::optional<int> axis) {
  struct Total {  // exp(largest) * (1 + rest)
    double largest, rest;
  };
  return running(x, axis, Total{-HUGE_VAL, 0}, 64, [](Total& total, double next) {
    if (next > total.largest) total = {next, (1 + total.rest) * std::exp(total.largest - next)};
    else total.rest += next == total.largest ? 1 : std::exp(next - total.largest);
    // `log` is the quicker, and as exact once the sum is well above 1.
    return total.largest + (total.rest < 1 ? std::log1p(total.rest) : std::log(1 + total.rest));
  });
}

Results cummax(const Array& x, int axis) {
  require(axis >= 0 && axis < x.rank(), "cummax: bad axes");
  if (x.count() == 0) return std::nullopt;
  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array values = Array::result(x.shape(), x.dtype());
    const Array places = Array::result(x.shape(), DType::I64), in = contiguous(x);
    using Best = std::pair<T, Index>;
    scan(x.shape(), axis, false, Best(-HUGE_VAL, 0), 4,
         [from = in.data<T>(), to = values.data<T>(), where = places.data<std::int64_t>()](
             Best& best, Index at, Index i) {
           if (const T next = from[at]; next >= best.first || next != next) best = {next, i};
           to[at] = best.first;
           where[at] = best.second;
         });
    return Arrays{values, places};
  });
}

Result linear_recurrence(const Array& links, const Array& terms, int axis, bool backwards) {
  require(axis >= 0 && axis < terms.rank() && links.shape() == terms.shape(),
          "linear_recurrence: bad shapes");
  if (terms.count() == 0) return std::nullopt;
  return with_float_type(common_dtype(links, terms), [&]<class T>(T) {
    const Array out = Array::result(terms.shape(), terms.dtype());
    const Array dense_links = contiguous(links), dense_terms = contiguous(terms);
    const T *const link = dense_links.data<T>(), *const term = dense_terms.data<T>();
    T* const to = out.data<T>();
    scan(terms.shape(), axis, backwards, 0.0, 8, [=](double& carried, Index at, Index) {
      const double total = term[at] + (backwards ? carried : times_either(link[at], carried));
      to[at] = T(total);
      carried = backwards ? times_either(link[at], total) : total;
    });
    return out;
  });
}

}  // namespace sg
