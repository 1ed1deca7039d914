// Feeds strided and broadcast operands to the contiguous elementwise loops.
#include <cstring>

#include "kernels/kernels.h"
#include "runtime/isa.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// The output's axes, merged wherever both operands step through them as through one.
struct Walk {
  Dims sizes, a, b;

  Walk(const Dims& shape, const Array& left, const Array& right) {
    for (int axis = -shape.rank(); axis < 0; ++axis) {
      const Index size = shape[shape.rank() + axis];
      if (size != 1) append(size, left.stride(axis), right.stride(axis));
    }
    if (sizes.rank() == 0) append(1, 1, 1);
  }

  void append(Index size, Index a_stride, Index b_stride) {
    if (sizes.rank() && a.back() == a_stride * size && b.back() == b_stride * size) {
      sizes.back() *= size, a.back() = a_stride, b.back() = b_stride;
    } else {
      sizes.push(size), a.push(a_stride), b.push(b_stride);
    }
  }
};

// Gives a piece of a row as contiguous memory, through a small buffer if it is not already.
template <class T>
class Gather {
 public:
  static constexpr Index kCapacity = 1024;

  const T* operator()(const T* from, Index stride, Index count) {
    if (stride == 1) return from;
    if (from == held_ && count <= held_count_) return buffer_;  // as for a scalar operand
    if (stride == 0) std::fill_n(buffer_, count, *from);
    else for (Index i = 0; i < count; ++i) buffer_[i] = from[i * stride];
    held_ = from, held_count_ = count;
    return buffer_;
  }

 private:
  alignas(64) T buffer_[kCapacity];
  const T* held_ = nullptr;
  Index held_count_ = 0;
};

template <class T>
void apply(const Elementwise<T>& function, const Array& a, const Array& b, T constant,
           const Array& out) {
  if (out.count() == 0) return;
  const Walk walk(out.shape(), a, b);
  const int last = walk.sizes.rank() - 1;

  parallel_ranges(out.count(), 1, [&](Index begin, Index end) {
    Dims position(walk.sizes);
    Index a_offset = 0, b_offset = 0;
    for (Index axis = last, rest = begin; axis >= 0; rest /= walk.sizes[axis--]) {
      position[axis] = rest % walk.sizes[axis];
      a_offset += position[axis] * walk.a[axis];
      b_offset += position[axis] * walk.b[axis];
    }
    const auto advance = [&](int axis, Index steps) {
      position[axis] += steps;
      a_offset += steps * walk.a[axis];
      b_offset += steps * walk.b[axis];
    };

    Gather<T> gather_a, gather_b;
    while (begin < end) {
      const Index count =
          std::min({end - begin, walk.sizes[last] - position[last], Gather<T>::kCapacity});
      const T* as = gather_a(a.data<T>() + a_offset, walk.a[last], count);
      const T* bs =
          function.inputs == 1 ? as : gather_b(b.data<T>() + b_offset, walk.b[last], count);
      function.loop(as, bs, constant, out.data<T>() + begin, count);

      begin += count;
      advance(last, count);
      for (int axis = last; axis > 0 && position[axis] == walk.sizes[axis]; --axis) {
        advance(axis, -walk.sizes[axis]);
        advance(axis - 1, 1);
      }
    }
  });
}

int index_of(const char* name) {
  int index = 0;
  while (std::strcmp(loops<float>().elementwise[index].name, name) != 0) ++index;
  return index;
}

}  // namespace

Result elementwise(int index, const Array& a, const Array& b, double constant) {
  return with_float_type(common_dtype(a, b), [&](auto zero) {
    using T = decltype(zero);
    Array out = Array::empty(broadcast(a, b), a.dtype());
    apply(loops<T>().elementwise[index], a, b, T(constant), out);
    return out;
  });
}

Result add_into(const Array& total, const Array& term) {
  static const int add = index_of("add");
  if (!total.contiguous() || !total.writable()) return std::nullopt;
  require(total.shape() == term.shape(), "add_into: the shapes differ");
  return with_float_type(common_dtype(total, term), [&](auto zero) {
    apply(loops<decltype(zero)>().elementwise[add], total, term, zero, total);
    return total;
  });
}

Array contiguous(const Array& x) {
  static const int copy = index_of("copy");
  return x.contiguous() ? x : elementwise(copy, x, x, 0).value();
}

}  // namespace sg
