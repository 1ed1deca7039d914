// The commonest arithmetic on `c64`, beside which an operand may be `f32`.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// `std::complex` calls a function for each product, to mend infinities. NumPy does not mend them.
struct Complex {
  float real, imag;
};

Complex widened(float x) { return {x, 0}; }
Complex widened(Complex x) { return x; }
float real_part(float x) { return x; }
float real_part(Complex x) { return x.real; }

Complex times(Complex a, Complex b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// An operand's elements in the result's order, as runs that are contiguous or repeat one element.
template <class T>
class Runs {
 public:
  Runs(const Array& x, const Dims& shape) : x_(contiguous(x)), shape_(shape) {
    const auto repeats = [&](int axis) { return x_.size(axis) != shape[shape.rank() + axis]; };
    for (int axis = -1; axis >= -shape.rank(); --axis) {
      if (length_ == 1) is_repeated_ = repeats(axis);
      if (shape[shape.rank() + axis] != 1 && repeats(axis) != is_repeated_) break;
      length_ *= shape[shape.rank() + axis];
    }
  }

  // The elements from `begin` to `end`, which are gathered into `spare` unless they are one run.
  const T* read(Index begin, Index end, T* spare) const {
    for (Index at = begin; at < end;) {
      const Index count = std::min(end - at, length_ - at % length_);
      const T* const from = x_.data<T>() + offset(at);
      if (count == end - begin && !is_repeated_) return from;
      if (is_repeated_) std::fill_n(spare + (at - begin), count, *from);
      else std::copy_n(from, count, spare + (at - begin));
      at += count;
    }
    return spare;
  }

 private:
  Index offset(Index position) const {
    Index result = 0;
    for (int axis = shape_.rank() - 1; position; position /= shape_[axis--])
      result += position % shape_[axis] * x_.stride(axis - shape_.rank());
    return result;
  }

  const Array x_;
  const Dims& shape_;
  Index length_ = 1;
  bool is_repeated_ = false;
};

template <class A, class B, class Function>
Array map(const Array& a, const Array& b, const Function& function) {
  constexpr Index kBlock = 1024;
  const Dims shape = broadcast(a, b);
  const Array out = Array::result(shape, DType::C64);
  const Runs<A> left(a, shape);
  const Runs<B> right(b, shape);
  parallel_ranges(out.count(), 2, [&](Index begin, Index end) {
    A first[kBlock];
    B second[kBlock];
    for (; begin < end; begin += kBlock) {
      const Index count = std::min(kBlock, end - begin);
      const A* const x = left.read(begin, begin + count, first);
      const B* const y = right.read(begin, begin + count, second);
      Complex* const to = out.data<Complex>() + begin;
      for (Index i = 0; i < count; ++i) to[i] = function(x[i], y[i]);
    }
  });
  return out;
}

template <class Function>
Result map(const Array& a, const Array& b, const Function& function) {
  const auto is = [&](DType left, DType right) { return a.dtype() == left && b.dtype() == right; };
  if (is(DType::C64, DType::C64)) return map<Complex, Complex>(a, b, function);
  if (is(DType::C64, DType::F32)) return map<Complex, float>(a, b, function);
  if (is(DType::F32, DType::C64)) return map<float, Complex>(a, b, function);
  if (is(DType::F32, DType::F32)) return map<float, float>(a, b, function);
  return std::nullopt;
}

Result add(const Array& a, const Array& b) {
  return map(a, b, [](auto x, auto y) {
    return Complex{real_part(x) + real_part(y), widened(x).imag + widened(y).imag};
  });
}

Result subtract(const Array& a, const Array& b) {
  return map(a, b, [](auto x, auto y) {
    return Complex{real_part(x) - real_part(y), widened(x).imag - widened(y).imag};
  });
}

Result multiply(const Array& a, const Array& b) {
  return map(a, b, [](auto x, auto y) { return times(widened(x), widened(y)); });
}

// A zero gradient gives zero, whatever the slope.
Result times_slope(const Array& grad, const Array& slope) {
  return map(grad, slope, [](auto x, auto y) {
    const Complex g = widened(x), product = times(g, widened(y));
    const bool is_kept = (g.real != 0) | (g.imag != 0);
    return Complex{is_kept ? product.real : 0, is_kept ? product.imag : 0};
  });
}

// Only by a real divisor. A complex one needs care against overflow, which NumPy takes.
Result divide(const Array& a, const Array& b) {
  const bool is_real_number =
      b.dtype() == DType::C64 && b.count() == 1 && b.data<Complex>()->imag == 0;
  if (b.dtype() != DType::F32 && !is_real_number) return std::nullopt;
  return map(a, b, [](auto x, auto y) {
    return Complex{real_part(x) / real_part(y), widened(x).imag / real_part(y)};
  });
}

}  // namespace

Binary complex_kernel(std::string_view name) {
  if (name == "add") return add;
  if (name == "sub") return subtract;
  if (name == "mul") return multiply;
  if (name == "mul_backward") return times_slope;
  return name == "div" ? divide : nullptr;
}

Result complex_from_parts(const Array& real, const Array& imag) {
  return map(real, imag, [](auto x, auto y) { return Complex{real_part(x), real_part(y)}; });
}

Result to_complex(const Array& x) {
  if (x.dtype() != DType::F32) return std::nullopt;
  const Array in = contiguous(x);
  return map<float, float>(in, in, [](float real, float) { return widened(real); });
}

Result conj(const Array& x) {
  if (x.dtype() != DType::C64) return std::nullopt;
  const Array in = contiguous(x);
  return map<Complex, Complex>(in, in, [](Complex z, Complex) { return Complex{z.real, -z.imag}; });
}

Result complex_abs_backward(const Array& grad, const Array& x, const Array& magnitude) {
  if (x.dtype() != DType::C64 || common_dtype(grad, magnitude) != DType::F32) return std::nullopt;
  require(grad.shape() == x.shape() && magnitude.shape() == x.shape(), "abs: bad shapes");
  const Array out = Array::result(x.shape(), DType::C64);
  const Array g = contiguous(grad), z = contiguous(x), r = contiguous(magnitude);
  parallel_ranges(x.count(), 4, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const float factor = g.data<float>()[i], length = r.data<float>()[i];
      const Complex at = z.data<Complex>()[i];
      const Complex term{at.real / length * factor, at.imag / length * factor};
      const bool is_kept = (factor != 0) & (length != 0);
      out.data<Complex>()[i] = {is_kept ? term.real : 0, is_kept ? term.imag : 0};
    }
  });
  return out;
}

Result complex_sum(const Array& x, const std::vector<int>& axes, bool keepdims) {
  if (x.rank() == Dims::kMaxRank || axes.empty()) return std::nullopt;
  const Result sums = reduce(Reduce::Sum, x.as_parts(), axes, keepdims);
  if (!sums) return std::nullopt;
  const Array out = Array::result(Dims(sums->shape().data(), sums->rank() - 1), DType::C64);
  copy_into(out.as_parts(), *sums);
  return out;
}

}  // namespace sg
