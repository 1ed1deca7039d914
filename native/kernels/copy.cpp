// Copying between any two layouts, and the kernels that are no more than that.
#include <array>
#include <cstring>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

struct Extent {
  Index size, to, from;  // and the strides of target and source
};

// Calls block(target offset, source offset, rows, columns) on blocks that cover the target. Its
// columns are its last axis, and its rows the axis along which the source is contiguous, if any.
template <class Block>
void each_block(const Array& target, const Array& source, const Block& block) {
  if (target.count() == 0) return;
  Extent axes[Dims::kMaxRank + 2] = {{1, 0, 0}, {1, 1, 1}};
  int last = 1;
  for (int axis = -target.rank(); axis < 0; ++axis) {
    const Extent next{target.size(axis), target.stride(axis), source.stride(axis)};
    if (next.size == 1) continue;
    const bool merges =
        axes[last].to == next.to * next.size && axes[last].from == next.from * next.size;
    if (merges || axes[last].size == 1)
      axes[last] = {axes[last].size * next.size, next.to, next.from};
    else axes[++last] = next;
  }
  const Extent across = axes[last];
  for (int axis = 1; across.from != 1 && axis < last; ++axis) {
    if (axes[axis].from == 1) std::swap(axes[axis], axes[last - 1]);
  }
  const Extent down = axes[last - 1];

  const bool transposes = down.from == 1 && across.from != 1;
  const Index width = std::min<Index>(across.size, transposes ? 64 : 16 << 10);
  const Index height = std::min(down.size, (transposes ? 4 << 10 : 16 << 10) / width);
  const Index strips = ceil_div(across.size, width), bands = ceil_div(down.size, height);
  const Index count = target.count() / across.size / down.size * bands * strips;
  parallel_ranges(count, width * height, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index column = task % strips * width, row = task / strips % bands * height;
      Index to = row * down.to + column * across.to, from = row * down.from + column * across.from;
      for (Index axis = last - 2, rest = task / strips / bands; axis > 0;
           rest /= axes[axis--].size) {
        to += rest % axes[axis].size * axes[axis].to,
            from += rest % axes[axis].size * axes[axis].from;
      }
      block(to, from, Extent{std::min(height, down.size - row), down.to, down.from},
            Extent{std::min(width, across.size - column), across.to, across.from});
    }
  });
}

template <class T, class Combine>
void one_by_one(T* to, const T* from, Extent rows, Extent columns, const Combine& combine) {
  for (Index i = 0; i < rows.size; ++i) {
    for (Index j = 0; j < columns.size; ++j) {
      combine(to[i * rows.to + j * columns.to], from[i * rows.from + j * columns.from]);
    }
  }
}

// The float loops move any bits of their size.
template <class T>
void copy_items(const Array& target, const Array& source) {
  each_block(target, source, [&](Index to_at, Index from_at, Extent rows, Extent columns) {
    T* const to = target.data<T>() + to_at;
    const T* const from = source.data<T>() + from_at;
    if (rows.size == 1 && columns.to == 1 && columns.from == 1) {
      return void(std::memcpy(to, from, columns.size * sizeof(T)));
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (columns.to == 1) {
        return loops<T>().copy({from, rows.from, columns.from}, rows.size, columns.size,
                               {to, rows.to});
      }
    }
    one_by_one(to, from, rows, columns, [](T& a, const T& b) { std::memcpy(&a, &b, sizeof a); });
  });
}

bool can_write(const Array& target, const Array& source) {
  require(target.shape() == source.shape(), "the shapes differ");
  return target.writable() && common_dtype(target, source) != DType::Other &&
         !target.overlaps(source);
}

// Whether an array of `shape` can step through the same memory, in the same order.
bool can_be_viewed(const Array& x, const Sizes& shape) {
  Index ours = 1, theirs = 1;
  std::size_t next = 0;
  for (int axis = 0, previous = -1; axis < x.rank(); ours *= x.size(axis++)) {
    if (x.size(axis) == 1) continue;
    while (theirs < ours && next < shape.size()) theirs *= shape[next++];
    // Two axes that do not step as one must have a boundary of the new shape between them.
    if (theirs != ours && x.stride(previous) != x.stride(axis) * x.size(axis)) return false;
    previous = axis;
  }
  return true;
}

Result joined(const Arrays& parts, int axis, bool gains_axis) {
  const int rank = parts.empty() ? 0 : parts[0].rank() + gains_axis;
  require(axis >= -rank && axis < rank, "concat: bad axes");
  axis = (axis + rank) % rank;
  Dims shape;
  for (int i = 0; i < rank; ++i)
    shape.push(i == axis ? 0 : parts[0].size(i - (gains_axis && i > axis)));
  for (const Array& part : parts) {
    if (common_dtype(part, parts[0]) == DType::Other) return std::nullopt;
    require(part.rank() + gains_axis == rank, "concat: bad shapes");
    for (int i = 0; i < part.rank(); ++i) {
      require(part.size(i) == parts[0].size(i) || (i == axis && !gains_axis), "concat: bad shapes");
    }
    if (__builtin_add_overflow(shape[axis], gains_axis ? 1 : part.size(axis), &shape[axis])) {
      throw std::bad_alloc();
    }
  }
  const Array out = Array::result(shape, parts[0].dtype());
  Array whole = out;  // for a stack, with the new axis in front, where a part broadcasts
  for (int i = axis; gains_axis && i > 0; --i) whole = whole.swapped(i, i - 1);
  Index start = 0;
  for (const Array& part : parts) {
    const Index length = gains_axis ? 1 : part.size(axis);
    copy_into(whole.sliced(gains_axis ? 0 : axis, start, length), part);
    start += length;
  }
  return out;
}

}  // namespace

void copy_into(const Array& target, const Array& source) {
  switch (target.item_size()) {
    case 1: return copy_items<std::uint8_t>(target, source);
    case 2: return copy_items<std::uint16_t>(target, source);
    case 4: return copy_items<float>(target, source);
    case 8: return copy_items<double>(target, source);
    default: return copy_items<std::array<double, 2>>(target, source);
  }
}

Array contiguous(const Array& x) {
  if (x.contiguous()) return x;
  const Array out = x.empty_like();
  copy_into(out, x);
  return out;
}

Optional contiguous(const Optional& x) { return x ? Optional(contiguous(*x)) : std::nullopt; }

Array zeroed(const Array& x) {
  const Index size = x.item_size();
  parallel_ranges(x.count(), 1, [&](Index begin, Index end) {
    std::memset(x.data<char>() + begin * size, 0, (end - begin) * size);
  });
  return x;
}

Result copy(const Array& x) {
  if (x.dtype() == DType::Other) return std::nullopt;
  const Array out = Array::result(x.shape(), x.dtype());
  copy_into(out, x);
  return out;
}

Result reshape(const Array& x, const Sizes& shape) {
  if (x.contiguous() || can_be_viewed(x, shape)) return std::nullopt;
  const Result copied = copy(x);
  return copied ? Result(copied->reshaped(shape)) : std::nullopt;
}

Result full(const Array& value, const Sizes& shape) {
  if (value.rank() || value.dtype() == DType::Other) return std::nullopt;
  const Array out = Array::result(shape, value.dtype());
  copy_into(out, value);
  return out;
}

Result concat(const Arrays& parts, int axis) { return joined(parts, axis, false); }
Result stack(const Arrays& parts, int axis) { return joined(parts, axis, true); }

Result roll(const Array& x, const Sizes& shifts, const std::optional<std::vector<int>>& axes) {
  if (shifts.empty() || x.count() == 0 || x.dtype() == DType::Other) return std::nullopt;
  require(shifts.size() == (axes ? axes->size() : 1), "roll: bad axes");
  Array from = axes ? x : contiguous(x).reshaped({x.count()});
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    const int axis = axes ? (*axes)[i] : 0;
    require(axis >= -from.rank() && axis < from.rank(), "roll: bad axes");
    const Array to =
        (i + 1 == shifts.size() ? Array::result : Array::empty)(from.shape(), x.dtype());
    const Index size = from.size(axis), shift = (shifts[i] % size + size) % size;
    copy_into(to.sliced(axis, shift, size - shift), from.sliced(axis, 0, size - shift));
    copy_into(to.sliced(axis, 0, shift), from.sliced(axis, size - shift, shift));
    from = to;
  }
  return from.reshaped(x.shape());
}

Result triangle(const Array& x, Index k, bool is_lower) {
  require(x.rank() >= 2 && k >= -x.size(-2) && k <= x.size(-1), "triangle: bad shapes");
  const Result out = copy(x);
  if (!out || x.count() == 0) return out;
  const Index columns = x.size(-1), bytes = x.item_size();
  for (Index row = 0; row < x.count() / columns; ++row) {
    const Index edge = std::clamp<Index>(row % x.size(-2) + k + is_lower, 0, columns);
    char* const first = out->data<char>() + row * columns * bytes;
    if (is_lower) std::memset(first + edge * bytes, 0, (columns - edge) * bytes);
    else std::memset(first, 0, edge * bytes);
  }
  return out;
}

Result stretch(const Array& x, const Sizes& narrow, const Sizes& wide, const Sizes& shape) {
  if (x.dtype() == DType::Other) return std::nullopt;
  const Array out = Array::result(shape, x.dtype());
  const Array target = out.reshaped(wide), source = contiguous(x).reshaped(narrow);
  require(broadcast(target, source) == target.shape(), "stretch: bad shapes");
  copy_into(target, source);
  return out;
}

Done assign(const Array& target, const Array& source) {
  if (!can_write(target, source)) return std::nullopt;
  copy_into(target, source);
  return true;
}

Done add_into(const Array& total, const Array& term) {
  if (!can_write(total, term)) return std::nullopt;
  return with_float_type(total.dtype(), [&](auto zero) {
    using T = decltype(zero);
    each_block(total, term, [&](Index to_at, Index from_at, Extent rows, Extent columns) {
      T* const to = total.data<T>() + to_at;
      Matrix<T> from{term.data<T>() + from_at, rows.from, columns.from};
      if (columns.to != 1)
        return one_by_one(to, from.data, rows, columns, [](T& a, T b) { a += b; });
      Scratch scratch;
      if (columns.from != 1) {
        T* const room = scratch.take<T>(rows.size * columns.size);
        loops<T>().copy(from, rows.size, columns.size, {room, columns.size});
        from = {room, columns.size, 1};
      }
      for (Index i = 0; i < rows.size; ++i) {
        loops<T>().add_into(to + i * rows.to, from.from(i, 0).data, columns.size);
      }
    });
    return true;
  });
}

}  // namespace sg
