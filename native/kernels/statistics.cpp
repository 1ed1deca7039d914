// Reductions that go through each line of an array in turn.
#include <cmath>
#include <numeric>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// Each result is reduce(first, length, step), over a line of `x`. Empty unless the axes are
// neighbours.
template <class In, class Out, class Reduce>
Result each_line(const Array& x, const std::vector<int>& axes, bool keepdims, DType dtype,
                 const Reduce& reduce) {
  if (axes.empty() || x.count() == 0) return std::nullopt;
  const int begin = axes.front(), end = axes.back() + 1;
  require(begin >= 0 && begin < end && end <= x.rank(), "reduce: bad axes");
  if (end - begin != int(axes.size())) return std::nullopt;
  Dims shape = x.shape();
  const Index length = shape.product(begin, end), inner = shape.product(end, shape.rank());
  if (inner > 1 && x.count() > kSmall) return std::nullopt;  // each step would miss the cache
  for (int axis = end - 1; axis >= begin; --axis) {
    if (keepdims) shape[axis] = 1;
    else shape.erase(axis);
  }
  const Array out = Array::result(shape, dtype), in = contiguous(x);
  parallel_ranges(out.count(), length, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i)
      out.data<Out>()[i] = Out(reduce(in.data<In>() + i / inner * length * inner + i % inner, length, inner));
  });
  return out;
}

template <class Body>
Result on_floats(const Array& x, const Body& body) {
  return with_float_type(x.dtype(), body).value_or(std::nullopt);
}

}  // namespace

Result mean(const Array& x, const std::vector<int>& axes, bool keepdims, Index count) {
  const Result out = x.count() <= kSmall ? reduce(Reduce::Sum, x, axes, keepdims) : std::nullopt;
  if (!out) return out;
  return with_float_type(x.dtype(), [&]<class T>(T) {
    for (Index i = 0; i < out->count(); ++i) out->data<T>()[i] /= T(count);
    return *out;
  });
}

Result variance(const Array& x, const std::vector<int>& axes, bool keepdims, double divisor,
                bool takes_root) {
  if (x.count() > kSmall) return std::nullopt;
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, T>(x, axes, keepdims, x.dtype(), [=](const T* line, Index length, Index step) {
      // The second pass removes what rounding the mean left behind.
      double mean = 0, rest = 0, squares = 0;
      for (Index i = 0; i < length; ++i) mean += line[i * step];
      mean /= length;
      for (Index i = 0; i < length; ++i) rest += line[i * step] - mean;
      rest /= length;
      for (Index i = 0; i < length; ++i) {
        const double deviation = line[i * step] - mean - rest;
        squares += deviation * deviation;
      }
      return takes_root ? std::sqrt(squares / divisor) : squares / divisor;
    });
  });
}

Result prod(const Array& x, const std::vector<int>& axes, bool keepdims) {
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, T>(x, axes, keepdims, x.dtype(), [](const T* line, Index length, Index step) {
      double product = 1;
      for (Index i = 0; i < length; ++i) product *= line[i * step];
      return product;
    });
  });
}

Result any_or_all(const Array& x, const std::vector<int>& axes, bool keepdims, bool is_any) {
  if (x.dtype() != DType::Bool || x.count() > kSmall) return std::nullopt;
  return each_line<char, char>(x, axes, keepdims, DType::Bool, [=](const char* line, Index length, Index step) {
    for (Index i = 0; i < length; ++i) {
      if ((line[i * step] != 0) == is_any) return is_any;
    }
    return !is_any;
  });
}

Result logsumexp(const Array& x, const std::vector<int>& axes, bool keepdims) {
  if (x.count() > kSmall / 4) return std::nullopt;
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, T>(x, axes, keepdims, x.dtype(), [](const T* line, Index length, Index step) {
      T largest = line[0];
      for (Index i = 1; i < length; ++i) largest = std::max(largest, line[i * step]);
      const double shift = std::isfinite(largest) ? largest : 0;
      double total = 0;
      for (Index i = 0; i < length; ++i) total += std::exp(line[i * step] - shift);
      return std::log(total) + shift;
    });
  });
}

// The gradient times the product of the elements before each one, and of those after it.
Result prod_backward(const Array& x, const Array& grad, const std::vector<int>& axes) {
  if (axes.empty() || axes.back() - axes.front() + 1 != int(axes.size())) return std::nullopt;
  require(axes.front() >= 0 && axes.back() < x.rank(), "reduce: bad axes");
  const Index length = x.shape().product(axes.front(), axes.back() + 1);
  const Index inner = x.shape().product(axes.back() + 1, x.rank());
  if (x.count() == 0 || x.count() > kSmall) return std::nullopt;
  require(grad.count() * length == x.count(), "prod_backward: bad shapes");
  return with_float_type(common_dtype(x, grad), [&]<class T>(T) {
    const Array out = Array::result(x.shape(), x.dtype()), in = contiguous(x), g = contiguous(grad);
    double before[kSmall];
    for (Index line = 0; line < g.count(); ++line) {
      const Index first = line / inner * length * inner + line % inner;
      before[0] = 1;
      for (Index i = 1; i < length; ++i) before[i] = before[i - 1] * in.data<T>()[first + (i - 1) * inner];
      double after = g.data<T>()[line];
      for (Index i = length - 1; i >= 0; --i) {
        out.data<T>()[first + i * inner] = T(before[i] * after);
        after *= in.data<T>()[first + i * inner];
      }
    }
    return out;
  });
}

// The first NaN wins.
Result arg_extreme(const Array& x, std::optional<int> axis, bool keepdims, bool largest) {
  if (x.count() > kSmall) return std::nullopt;
  std::vector<int> axes(axis ? 1 : x.rank());
  std::iota(axes.begin(), axes.end(), axis ? *axis + (*axis < 0) * x.rank() : 0);
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, std::int64_t>(x, axes, keepdims, DType::I64, [=](const T* line, Index length, Index step) {
      Index best = 0;
      for (Index i = 0; i < length; ++i) {
        const T value = line[i * step];
        if (value != value) return i;
        if (largest ? value > line[best * step] : value < line[best * step]) best = i;
      }
      return best;
    });
  });
}

}  // namespace sg
