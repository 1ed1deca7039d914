// Pooling over the last two axes.
#include <limits>

#include "kernels/large_windows.h"
#include "kernels/planes.h"

namespace sg {
namespace {

Dims with_plane(const Array& x, Index height, Index width) {
  Dims shape = x.shape();
  shape[x.rank() - 2] = height;
  shape.back() = width;
  return shape;
}

bool has_plane(const Array& x, const Geometry& geometry, Index Sweep::* size) {
  return geometry.rank == 2 && x.rank() >= 2 && x.size(-2) == geometry.y.*size &&
         x.size(-1) == geometry.x.*size;
}

// The first input that each output reads, or 0 if it reads only padding.
Index first_input(const Sweep& sweep, Index output) {
  for (Index offset : sweep.offsets) {
    const Index input = output * sweep.stride + offset;
    if (input >= 0 && input < sweep.inputs) return input;
  }
  return 0;
}

// A sum over windows, or its transpose. With small ones it is a convolution of each plane with
// ones.
Result summed(const Array& x, const Window& window, bool is_transposed) {
  const Geometry geometry(window);
  const auto from = is_transposed ? &Sweep::outputs : &Sweep::inputs;
  const auto to = is_transposed ? &Sweep::inputs : &Sweep::outputs;
  require(has_plane(x, geometry, from), "pool: bad shapes");
  if (x.count() == 0) return std::nullopt;
  const Dims shape = with_plane(x, geometry.y.*to, geometry.x.*to);
  if (is_dense(geometry) && (geometry.taps() > kLongestSum || has_few_neighbours(geometry, 8))) {
    return with_float_type(x.dtype(), [&]<class T>(T) {
      const Array out = Array::result(shape, x.dtype());
      const auto spans = is_transposed ? outputs_of_inputs : inputs_of_outputs;
      sum_boxes<T>(contiguous(x), spans(geometry.y), spans(geometry.x), out);
      return out;
    });
  }
  const Result ones = with_float_type(x.dtype(), [&](auto zero) {
    const Array weight = Array::empty(geometry.kernel(1, 1), x.dtype());
    std::fill_n(weight.data<decltype(zero)>(), weight.count(), 1);
    return weight;
  });
  if (!ones) return std::nullopt;
  const Dims planes{x.shape().product(0, x.rank() - 2), 1, x.size(-2), x.size(-1)};
  const Result out = (is_transposed ? conv_transpose : conv)(contiguous(x).reshaped(planes), *ones,
                                                             std::nullopt, window, 1);
  return out ? Result(out->reshaped(shape)) : std::nullopt;
}

// How many elements a window has along one axis. What hangs over the padding never counts.
Index counted(const Sweep& sweep, Index output, bool with_padding) {
  const Index first = output * sweep.stride + sweep.lowest();
  const Index margin = with_padding ? -sweep.lowest() : 0;
  return std::min(first + sweep.taps(), sweep.inputs + margin) - std::max(first, -margin);
}

}  // namespace

Results pool_extreme(const Array& x, const Window& window, bool largest) {
  const Geometry geometry(window);
  const Sweep &down = geometry.y, &across = geometry.x;
  require(has_plane(x, geometry, &Sweep::inputs), "pool: bad shapes");
  const auto span = [](const Sweep& s) {
    return double(s.outputs + s.reach() + 64) * s.stride + s.inputs - s.lowest();
  };
  // Places are counted in 32 bits.
  const bool is_direct = is_dense(geometry) && has_few_neighbours(geometry, 24);
  const bool fits = is_direct ? geometry.input_area() < 1ll << 31
                              : geometry.is_compact() && span(down) * span(across) < 0x1p31;
  if (x.count() == 0 || !fits) return std::nullopt;

  return with_float_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Dims shape = with_plane(x, down.outputs, across.outputs);
    const Arrays out{Array::result(shape, x.dtype()), Array::result(shape, DType::I32)};
    const Array images = contiguous(x);
    if (is_direct) {
      search_boxes<T>(images, inputs_of_outputs(down), inputs_of_outputs(across), largest, out[0],
                      out[1]);
      return out;
    }
    const Planes<T> layout(geometry, 1, down.outputs, across.outputs);
    const Index area = geometry.output_area();
    const Index held = ceil_div(2048, layout.channel_size());  // small planes are copied together

    Sizes places;
    for (Index row : down.offsets) {
      for (Index column : across.offsets) places.push_back(row * across.inputs + column);
    }
    std::vector<std::int32_t> firsts(area + Planes<T>::kSlack);
    for (Index j = 0; j < across.outputs; ++j) firsts[j] = first_input(across, j);
    for (Index i = down.outputs - 1; i >= 0; --i) {
      const Index row = first_input(down, i) * across.inputs;
      for (Index j = 0; j < across.outputs; ++j) firsts[i * across.outputs + j] = row + firsts[j];
    }

    const T loser = (largest ? -1 : 1) * std::numeric_limits<T>::infinity();
    parallel_ranges(out[0].count() / area, area * geometry.taps(), [&](Index begin, Index end) {
      Scratch scratch;
      T* const planes = scratch.take<T>(layout.size(held));
      Pool<T> pool{planes,        layout.offsets(), places.data(),  geometry.taps(),
                   down.outputs,  across.outputs,   layout.pitch(), down.stride * across.inputs,
                   across.stride, firsts.data(),    largest};
      for (Index i = begin; i < end; ++i) {
        if ((i - begin) % held == 0) {
          layout.fill(images.data<T>() + i * geometry.input_area(), std::min(held, end - i),
                      {0, 0, down.outputs, across.outputs}, loser, planes);
        }
        pool.x = planes + (i - begin) % held * layout.channel_size();
        loops<T>().pool(pool, out[0].data<T>() + i * area, out[1].data<std::int32_t>() + i * area);
      }
    });
    return out;
  });
}

Result pool_extreme_backward(const Array& grad, const Array& places, const Window& window) {
  const Geometry geometry(window);
  require(has_plane(grad, geometry, &Sweep::outputs) && grad.shape() == places.shape(),
          "pool: bad shapes");
  if (places.dtype() != DType::I32 || !places.contiguous()) return std::nullopt;
  return with_float_type(grad.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Array terms = contiguous(grad);
    const Array out =
        Array::result(with_plane(grad, geometry.y.inputs, geometry.x.inputs), grad.dtype());
    const Index inputs = geometry.input_area(), outputs = geometry.output_area();
    const auto overlap = [](const Sweep& s) { return std::min(s.reach() + 1, s.outputs); };
    const bool is_long = overlap(geometry.y) * overlap(geometry.x) > kLongestSum;
    parallel_ranges(grad.count() / outputs, inputs, [&](Index begin, Index end) {
      std::vector<double> totals(is_long ? inputs : 0);
      for (Index plane = begin; plane < end; ++plane) {
        const T* const from = terms.data<T>() + plane * outputs;
        const std::uint32_t* const at = places.data<std::uint32_t>() + plane * outputs;
        const auto add_up = [&](auto* to) {
          std::fill_n(to, inputs, zero);
          for (Index i = 0; i < outputs; ++i) {
            if (at[i] < inputs) to[at[i]] += from[i];
          }
          return to;
        };
        T* const to = out.data<T>() + plane * inputs;
        if (is_long) std::copy_n(add_up(totals.data()), inputs, to);
        else add_up(to);
      }
    });
    return out;
  });
}

Result pool_sum(const Array& x, const Window& window) { return summed(x, window, false); }

Result pool_counts(const Window& window, bool with_padding, DType dtype) {
  const Geometry geometry(window);
  const Sweep &down = geometry.y, &across = geometry.x;
  return with_float_type(dtype, [&]<class T>(T) {
    const Array out = Array::result({down.outputs, across.outputs}, dtype);
    for (Index i = 0; i < out.count(); ++i) {
      out.data<T>()[i] = T(counted(down, i / across.outputs, with_padding) *
                           counted(across, i % across.outputs, with_padding));
    }
    return out;
  });
}

Result pool_mean(const Array& x, const Window& window, bool with_padding,
                 std::optional<Index> divisor) {
  if (x.count() > kSmall) return std::nullopt;
  const Geometry geometry(window);
  const Sweep &down = geometry.y, &across = geometry.x;
  require(has_plane(x, geometry, &Sweep::inputs), "pool: bad shapes");
  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array out = Array::result(with_plane(x, down.outputs, across.outputs), x.dtype());
    const Array in = contiguous(x);
    for (Index i = 0; i < out.count(); ++i) {
      const Index row = i / across.outputs, plane = row / down.outputs;
      double total = 0;
      for (Index dy : down.offsets) {
        for (Index dx : across.offsets) {
          const Index y = row % down.outputs * down.stride + dy;
          const Index at = i % across.outputs * across.stride + dx;
          if (y >= 0 && y < down.inputs && at >= 0 && at < across.inputs)
            total += in.data<T>()[(plane * down.inputs + y) * across.inputs + at];
        }
      }
      const Index count = counted(down, row % down.outputs, with_padding) *
                          counted(across, i % across.outputs, with_padding);
      out.data<T>()[i] = T(total / divisor.value_or(count));
    }
    return out;
  });
}

Result pool_spread(const Array& y, const Window& window) { return summed(y, window, true); }

}  // namespace sg
