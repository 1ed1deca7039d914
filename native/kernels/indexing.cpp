// Taking elements by position, and adding them back.
#include <cstring>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// An array as (outer, length, inner), and the places along the middle axis that indices choose.
struct Choice {
  Dims shape;  // of what is chosen
  Index outer, length, inner, count;
  Array places;
};

// One index for each element of the result, which keeps its own place along the other axes.
std::optional<Choice> choose_along(const Dims& shape, int axis, const Array& index) {
  require(axis >= 0 && axis < shape.rank() && index.rank() == shape.rank(), "index: bad axes");
  for (int i = 0; i < shape.rank(); ++i)
    require(i == axis || index.size(i) == shape[i], "index: bad shapes");
  if (index.dtype() != DType::I64) return std::nullopt;
  const Choice choice{index.shape(), 1, shape.product(), 1, index.count(), index.empty_like()};
  copy_into(choice.places, index);
  const Index size = shape[axis], inner = shape.product(axis + 1, shape.rank());
  const Index length = index.size(axis);
  std::int64_t* place = choice.places.data<std::int64_t>();
  for (Index row = 0; row * length * inner < choice.count; ++row) {
    for (Index i = 0; i < length; ++i) {
      for (Index column = 0; column < inner; ++column, ++place) {
        if (*place < -size || *place >= size) return std::nullopt;
        *place = (row * size + (*place < 0 ? *place + size : *place)) * inner + column;
      }
    }
  }
  return choice;
}

// Empty if an index is out of range: the reference kernel says which.
std::optional<Choice> choose(const Dims& shape, const Arrays& indices, int axis, bool is_along,
                             bool wraps) {
  if (is_along) return indices.size() == 1 ? choose_along(shape, axis, indices[0]) : std::nullopt;
  std::vector<const Array*> pointers;
  for (const Array& index : indices) {
    if (index.dtype() != DType::I64) return std::nullopt;
    pointers.push_back(&index);
  }
  const int end = axis + int(indices.size());
  require(axis >= 0 && axis < end && end <= shape.rank(), "index: bad axes");
  const Dims each = together(pointers).first;
  Choice choice{{shape.data(), axis},     shape.product(0, axis),
                shape.product(axis, end), shape.product(end, shape.rank()),
                each.product(),           zeroed(Array::empty(each, DType::I64))};
  for (int i = 0; i < each.rank(); ++i) choice.shape.push(each[i]);
  for (int i = end; i < shape.rank(); ++i) choice.shape.push(shape[i]);

  // With no places to choose, the loop below would pass an index that is out of range.
  if (choice.count == 0) return std::nullopt;
  const Array spread = choice.places.empty_like();
  std::int64_t* const places = choice.places.data<std::int64_t>();
  for (const Array& index : indices) {
    const Index size = shape[axis++];
    copy_into(spread, index);
    for (Index i = 0; i < choice.count; ++i) {
      const Index at = spread.data<std::int64_t>()[i];
      if (at < (wraps ? -size : 0) || at >= size) return std::nullopt;
      places[i] = places[i] * size + (at < 0 ? at + size : at);
    }
  }
  return choice;
}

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

// The mask covers the first axes.
Result select_by_mask(const Array& x, const Array& mask) {
  if (mask.rank() > x.rank() || mask.shape() != Dims(x.shape().data(), mask.rank())) {
    return std::nullopt;
  }
  const Array dense = contiguous(mask);
  const char* const chosen = dense.data<char>();
  Dims shape(x.shape().data() + mask.rank(), x.rank() - mask.rank());
  const Index bytes = shape.product() * x.item_size();
  shape.insert(0, dense.count() - std::count(chosen, chosen + dense.count(), 0));
  const Array out = Array::result(shape, x.dtype());
  for (Index i = 0, taken = 0; taken < shape[0]; ++i) {
    if (chosen[i])
      std::memcpy(out.data<char>() + taken++ * bytes, x.data<char>() + i * bytes, bytes);
  }
  return out;
}

}  // namespace

Result gather(const Array& x, const Arrays& indices, Ignored, Ignored, int axis, bool is_along,
              bool wraps, Ignored) {
  if (!x.contiguous() || x.dtype() == DType::Other) return std::nullopt;
  if (axis == 0 && indices.size() == 1 && indices[0].dtype() == DType::Bool && x.count() <= kSmall)
    return select_by_mask(x, indices[0]);
  const std::optional<Choice> c = choose(x.shape(), indices, axis, is_along, wraps);
  if (!c) return std::nullopt;
  const Array out = Array::result(c->shape, x.dtype());
  if (out.count() == 0) return out;
  const Index bytes = c->inner * x.item_size();
  parallel_ranges(c->outer * c->count, c->inner + 4, [&](Index begin, Index end) {
    const auto copy = [&, count = c->count, length = c->length](auto size) {
      const std::int64_t* const places = c->places.data<std::int64_t>();
      const char* row = x.data<char>() + begin / count * length * size;
      char *to = out.data<char>() + begin * size, *const last = out.data<char>() + end * size;
      for (Index i = begin % count; to < last; to += size) {
        std::memcpy(to, row + places[i] * size, size);
        if (++i < count) continue;
        i = 0;
        row += length * size;
      }
    };
    if (bytes == 4) copy(std::integral_constant<Index, 4>());  // memcpy is then no call
    else copy(bytes);
  });
  return out;
}

Result scatter(const Array& values, const Arrays& indices, const Sizes& shape, Ignored, Ignored,
               int axis, bool is_along, bool wraps) {
  const std::optional<Choice> c = choose(shape, indices, axis, is_along, wraps);
  if (!c) return std::nullopt;
  require(values.shape() == c->shape, "scatter: bad shapes");
  return with_float_type(values.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Array terms = contiguous(values), out = zeroed(Array::result(shape, values.dtype()));
    if (terms.count() == 0) return out;
    const Index most_repeats = is_along ? values.size(axis) : c->count;
    const Crowded crowded = sizeof(T) == 4 && most_repeats > kLongestSum ? Crowded(*c) : Crowded();
    // Places may repeat, so a task owns a range of them, and passes over the others.
    const Index shares = c->inner < 16 ? 1 : std::min<Index>(thread_count(), c->length);
    parallel_for(c->outer * shares, terms.count(), [&](Index task) {
      const Index row = task / shares, low = c->length * (task % shares) / shares;
      const Index end = c->length * (task % shares + 1) / shares;
      const auto add = loops<T>().add_into;
      const Index inner = c->inner;
      T* const rows = out.data<T>() + row * c->length * inner;
      std::vector<double> totals(crowded.places.size() * inner);
      for (Index i = 0; i < c->count; ++i) {
        const Index place = c->places.data<std::int64_t>()[i];
        if (place < low || place >= end) continue;
        const T* const from = terms.data<T>() + (row * c->count + i) * inner;
        if (const Index number = totals.empty() ? 0 : crowded.numbers[place]) {
          double* const total = totals.data() + (number - 1) * inner;
          for (Index j = 0; j < inner; ++j) total[j] += from[j];
        } else if (inner == 1) {
          rows[place] += *from;
        } else {
          add(rows + place * inner, from, inner);
        }
      }
      for (std::size_t n = 0; n < crowded.places.size(); ++n) {
        if (const Index place = crowded.places[n]; place >= low && place < end)
          std::copy_n(totals.data() + n * inner, inner, rows + place * inner);
      }
    });
    return out;
  });
}

Result scatter_add(const Array& x, const Array& values, const Array& index, Ignored, Ignored,
                   int axis, bool is_along, bool wraps) {
  const Sizes shape(x.shape().data(), x.shape().data() + x.rank());
  const Result out = scatter(values, {index}, shape, {}, {}, axis, is_along, wraps);
  return out && add_into(*out, x) ? out : std::nullopt;
}

}  // namespace sg
