// Taking elements by position.
#include <cstring>

#include "kernels/choice.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// Where the elements of `part` lie in `shape`, along the axes from `begin` to `end` alone.
Sizes offsets_in(const Dims& shape, const Dims& part, int begin, int end) {
  Sizes offsets{0};
  for (int axis = begin; axis < end; ++axis) {
    const Index stride = shape.product(axis + 1, shape.rank());
    Sizes finer;
    finer.reserve(offsets.size() * part[axis]);
    for (const Index offset : offsets) {
      for (Index i = 0; i < part[axis]; ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// One index for each element of the result, which keeps its own place along the other axes.
std::optional<Choice> choose_along(const Dims& shape, int axis, const Array& index) {
  require(axis >= 0 && axis < shape.rank() && index.rank() == shape.rank(), "index: bad axes");
  for (int i = 0; i < shape.rank(); ++i)
    require(i == axis || index.size(i) <= shape[i], "index: bad shapes");
  if (index.dtype() != DType::I64 || index.count() == 0) return std::nullopt;
  const Choice choice{index.shape(), 1, shape.product(), 1, index.count(), index.empty_like()};
  copy_into(choice.places, index);
  const Index size = shape[axis], inner = shape.product(axis + 1, shape.rank());
  const Index length = index.size(axis);
  std::int64_t* place = choice.places.data<std::int64_t>();
  const Sizes columns = offsets_in(shape, index.shape(), axis + 1, shape.rank());
  for (const Index row : offsets_in(shape, index.shape(), 0, axis)) {
    for (Index i = 0; i < length; ++i) {
      for (const Index column : columns) {
        if (*place < -size || *place >= size) return std::nullopt;
        *place = row + (*place < 0 ? *place + size : *place) * inner + column;
        ++place;
      }
    }
  }
  return choice;
}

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
                each.product(),           indices[0]};
  for (int i = 0; i < each.rank(); ++i) choice.shape.push(each[i]);
  for (int i = end; i < shape.rank(); ++i) choice.shape.push(shape[i]);

  // With no places to choose, the loop below would pass an index that is out of range.
  if (choice.count == 0) return std::nullopt;
  if (indices.size() == 1 && indices[0].contiguous() && is_within(indices[0], choice.length))
    return choice;
  choice.places = zeroed(Array::empty(each, DType::I64));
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

Result gather(const Array& x, const Arrays& indices, Ignored, Ignored, int axis, bool is_along,
              bool wraps, Ignored) {
  if (!x.contiguous() || (x.dtype() == DType::Other && !x.is_narrow())) return std::nullopt;
  if (axis == 0 && indices.size() == 1 && indices[0].dtype() == DType::Bool &&
      x.count() <= kSmall && !x.is_narrow())
    return select_by_mask(x, indices[0]);
  const std::optional<Choice> c = choose(x.shape(), indices, axis, is_along, wraps);
  if (!c) return std::nullopt;
  const Array out = x.is_narrow() ? x.empty_like(c->shape) : Array::result(c->shape, x.dtype());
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

}  // namespace sg
