// Reductions that go through each line of an array in turn.
#include <cmath>
#include <numeric>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

void check_axes(const Array& x, const std::vector<int>& axes) {
  for (std::size_t i = 0; i < axes.size(); ++i)
    require(axes[i] >= (i ? axes[i - 1] + 1 : 0) && axes[i] < x.rank(), "reduce: bad axes");
}

Array moved_to_end(Array x, const std::vector<int>& axes) {
  for (int i = int(axes.size()) - 1, end = x.rank() - 1; i >= 0; --i, --end) {
    for (int at = axes[i]; at < end; ++at) x = x.swapped(at, at + 1);
  }
  return x;
}

// Each result is reduce(first, length, step), over a line of `x`. Axes that are not neighbours are
// first moved to the end, in a copy.
template <class In, class Out, class Reduce>
Result each_line(const Array& x, const std::vector<int>& axes, bool keepdims, DType dtype,
                 const Reduce& reduce) {
  if (axes.empty() || x.count() == 0) return std::nullopt;
  check_axes(x, axes);
  if (is_large_broadcast(x)) return std::nullopt;
  const bool are_neighbours = axes.back() - axes.front() + 1 == int(axes.size());
  const Index inner = are_neighbours ? x.shape().product(axes.back() + 1, x.rank()) : 1;
  // With a step between its elements, a long line would miss the cache.
  if ((inner > 1 || !are_neighbours) && x.count() > kSmall) return std::nullopt;
  Dims shape = x.shape();
  for (int i = int(axes.size()) - 1; i >= 0; --i) {
    if (keepdims) shape[axes[i]] = 1;
    else shape.erase(axes[i]);
  }
  const Array out = Array::result(shape, dtype);
  const Array in = contiguous(are_neighbours ? x : moved_to_end(x, axes));
  const Index length = x.count() / out.count();
  parallel_ranges(out.count(), length, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i)
      out.data<Out>()[i] =
          Out(reduce(in.data<In>() + i / inner * length * inner + i % inner, length, inner));
  });
  return out;
}

template <class Body>
Result on_floats(const Array& x, const Body& body) {
  return with_float_type(x.dtype(), body).value_or(std::nullopt);
}

// The variance of a line, or its root. Squares that leave the range of f64 are scaled into it.
template <class T>
double variance_of(const T* line, Index length, Index step, double divisor, bool takes_root,
                   bool centres) {
  const auto sum = [&](const auto& term) {
    double total = 0;
    for (Index i = 0; i < length; ++i) total += term(double(line[i * step]));
    return total;
  };
  const auto squares_times = [&](double factor) {
    // The second pass removes what rounding the mean left behind.
    const double mean = centres ? sum([=](double x) { return x * factor; }) / length : 0;
    const double rest = centres ? sum([=](double x) { return x * factor - mean; }) / length : 0;
    return sum([=](double x) { return (x * factor - mean - rest) * (x * factor - mean - rest); });
  };
  double factor = 1, squares = squares_times(1);
  if (sizeof(T) == 8 && !is_in_range<double>(squares / length)) {
    double largest = kSmallestNormal<double>;
    for (Index i = 0; i < length; ++i)
      largest = std::max<double>(largest, std::abs(line[i * step]));
    factor = std::ldexp(1.0, -std::min(std::ilogb(largest), 1022));
    squares = squares_times(factor);
  }
  return takes_root ? std::sqrt(squares / divisor) / factor : squares / divisor / factor / factor;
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
    return each_line<T, T>(x, axes, keepdims, x.dtype(),
                           [=](const T* line, Index length, Index step) {
                             return variance_of(line, length, step, divisor, takes_root, true);
                           });
  });
}

Result finish_variance(const Array& squares, const Array& x, const std::vector<int>& axes,
                       double divisor, bool takes_root, bool centres) {
  check_axes(x, axes);
  Index length = 1;
  for (int axis : axes) length *= x.size(axis);
  require(squares.count() * length == x.count(), "finish_variance: bad shapes");
  return with_float_type(common_dtype(squares, x), [&]<class T>(T) {
    const Array out = Array::result(squares.shape(), x.dtype()), sums = contiguous(squares);
    const auto is_sound = [=](T sum) { return !length || is_in_range<T>(sum / double(length)); };
    const bool needs_lines = !std::all_of(sums.data<T>(), sums.data<T>() + sums.count(), is_sound);
    const Array lines = needs_lines ? contiguous(moved_to_end(x, axes)) : x;
    parallel_ranges(out.count(), needs_lines ? length : 4, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const T sum = sums.data<T>()[i], quotient = sum / T(divisor);
        out.data<T>()[i] = takes_root ? std::sqrt(quotient) : quotient;
        if (!needs_lines || is_sound(sum)) continue;
        const T* const line = lines.data<T>() + i * length;
        // Padding gives many lines of one value, whose sum of zero is right.
        const T flat = centres ? line[0] : 0;
        if (sum == 0 && std::all_of(line, line + length, [=](T y) { return y == flat; })) continue;
        out.data<T>()[i] = T(variance_of(line, length, 1, divisor, takes_root, centres));
      }
    });
    return out;
  });
}

Result prod(const Array& x, const std::vector<int>& axes, bool keepdims) {
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, T>(x, axes, keepdims, x.dtype(),
                           [](const T* line, Index length, Index step) {
                             double product = 1;
                             for (Index i = 0; i < length; ++i) product *= line[i * step];
                             return product;
                           });
  });
}

// It is scaled by the largest element, so that no power overflows unless the norm does.
Result small_norm(const Array& x, const std::vector<int>& axes, bool keepdims, double order) {
  if (x.count() > kSmall / 4 || !std::isfinite(order) || order < 1) return std::nullopt;
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, T>(
        x, axes, keepdims, x.dtype(), [=](const T* line, Index length, Index step) {
          double largest = 0, total = 0;
          for (Index i = 0; i < length; ++i)
            largest = std::max<double>(largest, std::abs(line[i * step]));
          double scale = largest > 0 && std::isfinite(largest) ? largest : 1;
          if (order <= 2) scale = std::ldexp(1.0, std::ilogb(scale));  // by which dividing is exact
          for (Index i = 0; i < length; ++i) {
            const double size = std::abs(line[i * step]) / scale;
            total += order == 1 ? size : order == 2 ? size * size : std::pow(size, order);
          }
          return scale * (order == 1   ? total
                          : order == 2 ? std::sqrt(total)
                                       : std::pow(total, 1 / order));
        });
  });
}

Result reduce_integers(Reduce kind, const Array& x, const std::vector<int>& axes, bool keepdims) {
  const auto reduce = [=]<class T>(const T* line, Index length, Index step) {
    std::uint64_t total = 0;  // which wraps
    T best = line[0];
    for (Index i = 0; i < length; ++i) {
      const T value = line[i * step];
      total += sizeof(T) == 1 ? value != 0 : value;
      best = kind == Reduce::Max ? std::max(best, value) : std::min(best, value);
    }
    return kind == Reduce::Sum ? Index(total) : best;
  };
  if (x.count() > kSmall) return std::nullopt;
  if (x.dtype() == DType::I64)
    return each_line<Index, Index>(x, axes, keepdims, DType::I64, reduce);
  if (kind != Reduce::Sum) return any_or_all(x, axes, keepdims, kind == Reduce::Max);
  return each_line<char, Index>(x, axes, keepdims, DType::I64, reduce);
}

Result any_or_all(const Array& x, const std::vector<int>& axes, bool keepdims, bool is_any) {
  if (x.dtype() != DType::Bool || x.count() > kSmall) return std::nullopt;
  return each_line<char, char>(x, axes, keepdims, DType::Bool,
                               [=](const char* line, Index length, Index step) {
                                 for (Index i = 0; i < length; ++i) {
                                   if ((line[i * step] != 0) == is_any) return is_any;
                                 }
                                 return !is_any;
                               });
}

Result logsumexp(const Array& x, const std::vector<int>& axes, bool keepdims) {
  if (x.count() > kSmall / 4) return std::nullopt;
  return on_floats(x, [&]<class T>(T) {
    return each_line<T, T>(x, axes, keepdims, x.dtype(),
                           [](const T* line, Index length, Index step) {
                             T largest = line[0];
                             for (Index i = 1; i < length; ++i)
                               largest = std::max(largest, line[i * step]);
                             const double shift = std::isfinite(largest) ? largest : 0;
                             double total = 0;
                             for (Index i = 0; i < length; ++i)
                               total += std::exp(line[i * step] - shift);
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
      for (Index i = 1; i < length; ++i)
        before[i] = before[i - 1] * in.data<T>()[first + (i - 1) * inner];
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
    return each_line<T, std::int64_t>(
        x, axes, keepdims, DType::I64, [=](const T* line, Index length, Index step) {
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
