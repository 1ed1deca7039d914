// Combining values with the elements that indices choose.
#include <functional>

#include "kernels/choice.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kWideRow =
    16;  // the fewest elements for which rows are shared out, and fetched early

// The places that are chosen so often that their terms are summed in f64.
struct Crowded {
  Sizes places;
  std::vector<std::uint32_t> numbers;  // by place, if any is crowded: 0, or 1 + its position

  Crowded() {}
  explicit Crowded(const Choice& choice) {
    static_assert(kLongestSum < 255);
    std::vector<std::uint8_t> counts(choice.length);  // a byte each, to stay in the cache
    const std::int64_t* const chosen = choice.places.data<std::int64_t>();
    for (Index i = 0; i < choice.count; ++i) {
      std::uint8_t& count = counts[chosen[i]];
      if (count <= kLongestSum && ++count > kLongestSum) places.push_back(chosen[i]);
    }
    if (!places.empty()) numbers.resize(choice.length);
    for (std::size_t n = 0; n < places.size(); ++n) numbers[places[n]] = n + 1;
  }
};

// The values for what is chosen, as rows of `inner` elements. If all are alike, there is only one.
template <class T>
class ValueRows {
 public:
  ValueRows(const Array& values, const Choice& choice) : values_(values), step_(choice.inner) {
    const int rank = choice.shape.rank();
    require(values.rank() <= rank, "scatter: bad shapes");
    int first = rank;  // of the axes along which the values may differ
    for (int axis = -values.rank(); axis < 0; ++axis) {
      require(values.size(axis) == 1 || values.size(axis) == choice.shape[rank + axis],
              "scatter: bad shapes");
      if (values.stride(axis) != 0) first = std::min(first, rank + axis);
    }
    Dims shape = choice.shape;
    for (int axis = 0; axis < first && shape.product() > choice.inner; ++axis) shape[axis] = 1;
    if (shape.product() == choice.inner) step_ = 0;
    else shape = choice.shape;
    for (int axis = -values.rank(); axis < 0; ++axis) {
      if (shape[rank + axis] == 1) values_ = values_.sliced(values.rank() + axis, 0, 1);
    }
    if (values_.shape() == shape && values_.contiguous()) return;
    const Array given = values_;
    values_ = Array::empty(shape, values.dtype());
    copy_into(values_, given);
  }

  const T* operator[](Index row) const { return values_.data<T>() + row * step_; }

 private:
  Array values_;
  Index step_;
};

struct NoPrefetch {
  void operator()(Index, Index) const {}
};

// Places may repeat, so a task owns a range of them in one outer row, and passes over the others.
struct Share {
  const Choice& choice;
  Index row, low, end;

  // Calls visit(number, place) in order, with the number of a chosen row among all of them.
  // `prefetch` is given the same a few rows earlier.
  template <class Visit, class Prefetch = NoPrefetch>
  void for_each(const Visit& visit, const Prefetch& prefetch = {}) const {
    const std::int64_t* const places = choice.places.data<std::int64_t>();
    const Index count = choice.count, first = row * count, from = low, to = end;
    if (choice.inner < kWideRow) {  // and the range is then all of them
      for (Index i = 0; i < count; ++i) visit(first + i, places[i]);
      return;
    }
    // Its own are listed first, with no branch: one on random places would be missed half the time.
    constexpr Index kBatch = 512, kAhead = 8;
    for (Index begin = 0; begin < count; begin += kBatch) {
      Index own[kBatch], found = 0;
      for (Index i = begin; i < std::min(count, begin + kBatch); ++i) {
        own[found] = i;
        found += (places[i] >= from) & (places[i] < to);
      }
      for (Index n = 0; n < found; ++n) {
        if (n + kAhead < found) prefetch(first + own[n + kAhead], places[own[n + kAhead]]);
        visit(first + own[n], places[own[n]]);
      }
    }
  }
  // Of its outer row, in an array of the indexed shape.
  template <class T>
  T* rows_of(const Array& array) const {
    return array.data<T>() + row * choice.length * choice.inner;
  }
};

template <class Task>
void for_each_share(const Choice& c, const Task& task) {
  const Index shares = c.inner < kWideRow ? 1 : std::min<Index>(thread_count(), c.length);
  parallel_for(c.outer * shares, c.shape.product(), [&](Index at) {
    const Index share = at % shares;
    task(Share{c, at / shares, c.length * share / shares, c.length * (share + 1) / shares});
  });
}

// Calls body(inner). A constant 1 spares single elements the cost of setting up a loop.
template <class Body>
void with_width(Index inner, const Body& body) {
  if (inner == 1) body(std::integral_constant<Index, 1>());
  else body(inner);
}

// Adds the values to the chosen rows of `out`, which are zero.
template <class T>
void add_chosen(const Array& out, const Array& values, const Choice& c, Index most_repeats) {
  const ValueRows<T> terms(values, c);
  const bool may_be_long = sizeof(T) == 4 && most_repeats > kLongestSum;
  if (may_be_long && c.inner == 1 && c.count >= c.length) {
    // Summing every place in f64 then costs less than finding the crowded ones.
    return for_each_share(c, [&](const Share& share) {
      std::vector<double> totals(c.length);
      share.for_each([&](Index i, Index place) { totals[place] += *terms[i]; });
      std::copy(totals.begin(), totals.end(), share.rows_of<T>(out));
    });
  }
  const Crowded crowded = may_be_long ? Crowded(c) : Crowded();
  for_each_share(c, [&](const Share& share) {
    const auto add = loops<T>().add_into;
    T* const rows = share.rows_of<T>(out);
    std::vector<double> totals(crowded.places.size() * c.inner);
    with_width(c.inner, [&](auto inner) {
      share.for_each(
          [&](Index i, Index place) {
            const T* const from = terms[i];
            if (const Index number = totals.empty() ? 0 : crowded.numbers[place]) {
              double* const total = totals.data() + (number - 1) * inner;
              for (Index j = 0; j < inner; ++j) total[j] += from[j];
            } else if (inner == 1) {
              rows[place] += *from;
            } else {
              add(rows + place * inner, from, inner);
            }
          },
          [&](Index i, Index place) {
            prefetch_row(terms[i], inner);
            prefetch_row(rows + place * inner, inner);
          });
    });
    for (std::size_t n = 0; n < crowded.places.size(); ++n) {
      if (const Index place = crowded.places[n]; place >= share.low && place < share.end)
        std::copy_n(totals.data() + n * c.inner, c.inner, rows + place * c.inner);
    }
  });
}

// A copy of `x`, in which each chosen element is combined with its values in turn.
template <class T, class Combine>
Array combined(const Array& x, const Array& values, const Choice& c, const Combine& combine) {
  const Array out = Array::result(x.shape(), x.dtype());
  copy_into(out, x);
  const ValueRows<T> given(values, c);
  for_each_share(c, [&](const Share& share) {
    T* const rows = share.rows_of<T>(out);
    with_width(c.inner, [&](auto inner) {
      share.for_each([&](Index i, Index place) {
        T* __restrict const to = rows + place * inner;
        const T* __restrict const from = given[i];
        for (Index j = 0; j < inner; ++j) to[j] = combine(to[j], from[j]);
      });
    });
  });
  return out;
}

// Of ints, these wrap round.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

}  // namespace

Result scatter(const Array& values, const Arrays& indices, const Sizes& shape, Ignored, Ignored,
               int axis, bool is_along, bool wraps) {
  const std::optional<Choice> c = choose(shape, indices, axis, is_along, wraps);
  if (!c) return std::nullopt;
  if (c->shape.product() == 0) return std::nullopt;
  return with_float_type(values.dtype(), [&]<class T>(T) {
    const Array out = zeroed(Array::result(shape, values.dtype()));
    add_chosen<T>(out, values, *c, is_along ? c->shape[axis] : c->count);
    return out;
  });
}

Result scatter_add(const Array& x, const Array& values, const Arrays& indices, Ignored, Ignored,
                   int axis, bool is_along, bool wraps) {
  const std::optional<Choice> c = choose(x.shape(), indices, axis, is_along, wraps);
  if (!c || c->shape.product() == 0) return std::nullopt;
  if (common_dtype(x, values) == DType::I64)
    return combined<std::uint64_t>(x, values, *c, std::plus());
  // A place's terms are summed before they meet `x`, beside which each alone might round away.
  return with_float_type(common_dtype(x, values), [&]<class T>(T) {
    const Array out = Array::result(x.shape(), x.dtype());
    const Index most_repeats = is_along ? c->shape[axis] : c->count, inner = c->inner;
    if (4 * c->count > c->length || !x.contiguous()) {
      add_chosen<T>(zeroed(out), values, *c, most_repeats);
      require(add_into(out, x).has_value(), "scatter_add: bad arrays");
      return out;
    }
    copy_into(out, x);  // few rows are chosen, so the others are passed over only once
    for_each_share(*c, [&](const Share& share) {
      T* const rows = share.rows_of<T>(out);
      share.for_each([&](Index, Index place) { std::fill_n(rows + place * inner, inner, T(0)); });
    });
    add_chosen<T>(out, values, *c, most_repeats);
    for_each_share(*c, [&](const Share& share) {
      T *const rows = share.rows_of<T>(out), *const own = share.rows_of<T>(x);
      std::vector<bool> is_done(c->length);
      share.for_each([&](Index, Index place) {
        if (is_done[place]) return;
        is_done[place] = true;
        for (Index j = place * inner; j < (place + 1) * inner; ++j) rows[j] += own[j];
      });
    });
    return out;
  });
}

Result scatter_update(Update kind, const Array& x, const Array& values, const Arrays& indices,
                      int axis, bool is_along, bool wraps) {
  const std::optional<Choice> c = choose(x.shape(), indices, axis, is_along, wraps);
  if (!c || c->shape.product() == 0) return std::nullopt;
  const auto updated = [&]<class T>(T) {
    const auto by = [&](auto combine) { return combined<T>(x, values, *c, combine); };
    if (kind == Update::Set) return by([](T, T b) { return b; });
    if (kind == Update::Multiply) return by([](T a, T b) { return T(Arithmetic<T>(a) * b); });
    if (kind == Update::Max) return by([](T a, T b) { return b != b ? b : std::max(a, b); });
    return by([](T a, T b) { return b != b ? b : std::min(a, b); });
  };
  const DType dtype = common_dtype(x, values);
  return dtype == DType::I64 ? updated(Index{}) : with_float_type(dtype, updated);
}

Results scatter_extreme_backward(const Array& grad, const Array& x, const Array& values,
                                 const Array& out, const Arrays& indices, Ignored, Ignored,
                                 int axis, bool is_along, bool wraps) {
  const std::optional<Choice> c = choose(x.shape(), indices, axis, is_along, wraps);
  if (!c || c->shape.product() == 0 || c->count >= 1 << 24) return std::nullopt;  // f32 counts ties
  require(grad.shape() == x.shape() && out.shape() == x.shape(), "scatter: bad shapes");
  return with_float_type(common_dtype(grad, x, values, out), [&]<class T>(T) {
    const Array of_x = Array::result(x.shape(), x.dtype());
    const Array of_values = Array::result(c->shape, x.dtype());
    const Array grads = contiguous(grad), starts = contiguous(x), results = contiguous(out);
    const ValueRows<T> given(values, *c);
    const auto wins = [](T a, T best) { return (a == best) | (a != a); };
    for_each_share(*c, [&](const Share& share) {
      const T *const start = share.rows_of<T>(starts), *const best = share.rows_of<T>(results);
      const T* const whole = share.rows_of<T>(grads);
      // It holds the number of ties, then each one's part of the gradient, and at last the result.
      T* __restrict const part = share.rows_of<T>(of_x);
      const Index begin = share.low * c->inner, end = share.end * c->inner;
      for (Index j = begin; j < end; ++j) part[j] = wins(start[j], best[j]) ? 1 : 0;
      with_width(c->inner, [&](auto inner) {
        share.for_each([&](Index i, Index place) {
          const T* const from = given[i];
          for (Index j = 0, at = place * inner; j < inner; ++j)
            part[at + j] += T(int(wins(from[j], best[at + j])));
        });
        for (Index j = begin; j < end; ++j) part[j] = whole[j] / part[j];
        share.for_each([&](Index i, Index place) {
          const T* const from = given[i];
          T* __restrict const to = of_values.data<T>() + i * inner;
          for (Index j = 0, at = place * inner; j < inner; ++j) {
            const T own = part[at + j];
            to[j] = wins(from[j], best[at + j]) ? own : 0;
          }
        });
      });
      for (Index j = begin; j < end; ++j) part[j] = wins(start[j], best[j]) ? part[j] : 0;
    });
    return Arrays{of_x, of_values};
  });
}

}  // namespace sg
