// Padding and resizing of small arrays: each output copies one input, or blends a few.
#include "kernels/kernels.h"

namespace sg {
namespace {

// The input that a place before or after an axis of this size copies.
Index folded(Index place, Index size, const std::string& mode) {
  if (mode == "edge" || size == 1) return std::clamp<Index>(place, 0, size - 1);
  const Index period = mode == "wrap" ? size : 2 * size - (mode == "reflect" ? 2 : 0);
  place = (place % period + period) % period;
  return place < size ? place : period - place - (mode == "symmetric");
}

// An output is `input[before] * first + input[after] * second`.
template <class T>
struct Blend {
  Index before, after;
  T first, second;
};

template <class T>
std::vector<Blend<T>> blends(const Resizing& axis) {
  auto [inputs, outputs, factor, mode, align_corners] = axis;
  const bool is_nearest = mode == "nearest";
  if (outputs == inputs || (is_nearest && outputs == 2 * inputs)) factor.reset();
  require(factor.value_or(1) > 1.0 / kSmall, "upscale2d: bad factor");
  std::vector<Blend<T>> found(outputs);
  for (Index i = 0; i < outputs; ++i) {
    double centre;
    if (is_nearest) centre = factor ? Index(i / *factor) : i * inputs / outputs;
    else if (align_corners) centre = i * ((inputs - 1.0) / std::max<Index>(outputs - 1, 1));
    else centre = std::max((i + 0.5) / factor.value_or(double(outputs) / inputs) - 0.5, 0.0);
    const Index before = std::min(Index(centre), inputs - 1);
    const T share = T(centre - before);
    found[i] = {before, std::min(before + 1, inputs - 1), 1 - share, share};
  }
  return found;
}

}  // namespace

Result pad(const Array& x, const std::vector<Padding>& steps, const std::string& mode) {
  if (steps.empty() || x.dtype() == DType::Other || x.count() == 0 || x.count() > kSmall)
    return std::nullopt;
  Result padded = contiguous(x);
  for (const auto& [axis, size, widths] : steps) {
    const auto [before, after] = widths;
    require(size > 0 && before >= 0 && after >= 0, "pad: bad widths");
    if (!padded || before > kSmall || after > kSmall) return std::nullopt;
    const Array places = Array::empty({before + size + after}, DType::I64);
    for (Index i = 0; i < places.count(); ++i)
      places.data<std::int64_t>()[i] = folded(i - before, size, mode);
    padded = gather(*padded, {places}, {}, {}, axis, false, false, {});
  }
  return padded;
}

Result upscale2d(const Array& x, const std::vector<Resizing>& axes, bool is_transposed) {
  require(axes.size() == 2 && x.rank() >= 2, "upscale2d: bad axes");
  const Index height = std::get<0>(axes[0]), width = std::get<0>(axes[1]);
  const Index rows = std::get<1>(axes[0]), columns = std::get<1>(axes[1]);
  for (Index size : {height, width, rows, columns}) {
    if (size < 1 || size >= kSmall) return std::nullopt;
  }
  const Index planes = x.shape().product(0, x.rank() - 2);
  if (planes > kSmall || planes * std::max(height * width, rows * columns) > 2 * kSmall)
    return std::nullopt;
  Dims shape = x.shape();
  const Dims given = is_transposed ? Dims{rows, columns} : Dims{height, width};
  require(Dims{x.size(-2), x.size(-1)} == given, "upscale2d: bad shapes");
  shape[x.rank() - 2] = is_transposed ? height : rows;
  shape.back() = is_transposed ? width : columns;

  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array out = zeroed(Array::result(shape, x.dtype())), in = contiguous(x);
    const std::vector<Blend<T>> down = blends<T>(axes[0]), across = blends<T>(axes[1]);
    const bool is_nearest = std::get<3>(axes[0]) == "nearest";
    T* resized = (is_transposed ? in : out).data<T>();
    for (Index plane = 0; plane < planes; ++plane) {
      T* const image = (is_transposed ? out : in).data<T>() + plane * height * width;
      for (const Blend<T>& row : down) {
        T *const upper = image + row.before * width, *const lower = image + row.after * width;
        for (const auto& [left, right, first, second] : across) {
          T& value = *resized++;
          if (is_nearest && is_transposed) {
            upper[left] += value;
          } else if (is_nearest) {
            value = upper[left];
          } else if (is_transposed) {
            upper[left] += value * row.first * first;
            upper[right] += value * row.first * second;
            lower[left] += value * row.second * first;
            lower[right] += value * row.second * second;
          } else {
            value = (upper[left] * first + upper[right] * second) * row.first +
                    (lower[left] * first + lower[right] * second) * row.second;
          }
        }
      }
    }
    return out;
  });
}

}  // namespace sg
