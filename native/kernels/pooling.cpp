// Pooling over the last one, two or three axes.
#include <limits>
#include <numeric>

#include "kernels/depthwise_pooling.h"
#include "kernels/large_windows.h"
#include "kernels/planes.h"

namespace sg {
namespace {

// The first input that each output reads, or 0 if it reads only padding.
Index first_input(const Sweep& sweep, Index output) {
  for (Index offset : sweep.offsets) {
    const Index input = output * sweep.stride + offset;
    if (input >= 0 && input < sweep.inputs) return input;
  }
  return 0;
}

// A sum over windows, or its transpose. With small ones it is a convolution of each channel with
// ones.
Result summed(const Array& x, const Window& window, bool is_transposed) {
  const Geometry geometry(window);
  const Dims leading = geometry.leading(x);
  const auto shape_of = [&](const Dims& first, bool is_input) {
    return is_input ? geometry.inputs(first) : geometry.outputs(first);
  };
  require(x.shape() == shape_of(leading, !is_transposed), "pool: bad shapes");
  if (x.count() == 0) return std::nullopt;
  const Dims shape = shape_of(leading, is_transposed);
  const Sweep &deep = geometry.z, &down = geometry.y, &across = geometry.x;
  const bool is_large = geometry.taps() > kLongestSum || has_few_neighbours(geometry, 8);
  // A convolution copies each phase of the strides apart.
  const double phases = double(deep.stride) * down.stride * across.stride;
  const bool is_scattered = (phases > 16 && deep.stride > 1) ||
                            (phases > 1 && has_small_channels(geometry, leading.product()));
  if (geometry.is_adaptive || (is_dense(geometry) && (is_large || is_scattered))) {
    return with_float_type(x.dtype(), [&]<class T>(T) {
      const Array out = Array::result(shape, x.dtype());
      const auto in_three_axes = [&](const Array& array) {
        const auto size = [&](int axis) { return -axis <= geometry.rank ? array.size(axis) : 1; };
        return array.reshaped({leading.product(), size(-3), size(-2), size(-1)});
      };
      sum_boxes<T>(in_three_axes(contiguous(x)), geometry, is_transposed, in_three_axes(out));
      return out;
    });
  }
  const Result ones = with_float_type(x.dtype(), [&](auto zero) {
    const Array weight = Array::empty(geometry.kernel({1, 1}), x.dtype());
    std::fill_n(weight.data<decltype(zero)>(), weight.count(), 1);
    return weight;
  });
  if (!ones) return std::nullopt;
  const Dims planes = shape_of({leading.product(), 1}, !is_transposed);
  const Result out = (is_transposed ? conv_transpose : conv)(
      Precision::kFull, contiguous(x).reshaped(planes), *ones, std::nullopt, window, 1);
  return out ? Result(out->reshaped(shape)) : std::nullopt;
}

// Calls visit(deep, down, across, count) for each window of a channel in turn, with its inputs and
// the number of its elements. What hangs over the padding never counts.
template <class Visit>
void each_window(const Geometry& geometry, bool with_padding, const Visit& visit) {
  const auto along = [&](const Sweep& s, const auto& body) {
    for (Index i = 0; i < s.outputs; ++i) {
      const Span span = geometry.is_adaptive ? bin_at(s.inputs, s.outputs, i) : window_at(s, i);
      const bool has_margin = with_padding && s.lowest() < 0;
      body(span, (has_margin ? window_at(s, i, -s.lowest()) : span).size());
    }
  };
  along(geometry.z, [&](Span deep, Index slices) {
    along(geometry.y, [&](Span down, Index rows) {
      along(geometry.x, [&](Span across, Index columns) {
        visit(deep, down, across, slices * rows * columns);
      });
    });
  });
}

// For each output, the place of its first tap that is not in the padding.
std::vector<std::int32_t> first_places(const Geometry& geometry, Index slack) {
  std::vector<std::int32_t> firsts(geometry.output_count() + slack);
  Index outputs = 1, inputs = 1;  // within the axes that are done
  for (const Sweep* sweep : {&geometry.x, &geometry.y, &geometry.z}) {
    for (Index i = sweep->outputs - 1; i >= 0; --i) {
      const Index start = first_input(*sweep, i) * inputs;
      for (Index j = 0; j < outputs; ++j) firsts[i * outputs + j] = start + firsts[j];
    }
    outputs *= sweep->outputs;
    inputs *= sweep->inputs;
  }
  return firsts;
}

}  // namespace

Results pool_extreme(const Array& x, const Window& window, bool largest) {
  const Geometry geometry(window);
  const Sweep &deep = geometry.z, &down = geometry.y, &across = geometry.x;
  require(x.shape() == geometry.inputs(geometry.leading(x)), "pool: bad shapes");
  const auto span = [](const Sweep& s, Index slack = 0) {
    return double(s.outputs + s.reach() + slack) * s.stride + s.inputs - s.lowest();
  };
  // Places are counted in 32 bits.
  const bool is_direct =
      geometry.is_adaptive || (is_dense(geometry) && has_few_neighbours(geometry, 24));
  const bool fits =
      is_direct ? geometry.input_count() < 1ll << 31
                : geometry.is_compact() && span(deep) * span(down) * span(across, 64) < 0x1p31;
  if (x.count() == 0 || !fits) return std::nullopt;

  return with_float_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Dims shape = geometry.outputs(geometry.leading(x));
    const Arrays out{Array::result(shape, x.dtype()), Array::result(shape, DType::I32)};
    const Array images = contiguous(x);
    if (is_direct) {
      search_boxes<T>(images, geometry, largest, out[0], out[1]);
      return out;
    }
    Sizes places;
    for (Index slice : deep.offsets) {
      for (Index row : down.offsets) {
        for (Index column : across.offsets) {
          places.push_back((slice * down.inputs + row) * across.inputs + column);
        }
      }
    }
    const std::vector<std::int32_t> firsts = first_places(geometry, Planes<T>::kSlack);
    if (sizeof(T) == 4 && out[0].count() >= products<T>().lanes * geometry.output_count()) {
      search_across_channels(images, geometry, largest, places, firsts.data(), out);
      return out;
    }

    const Tile whole{0, 0, 0, deep.outputs, down.outputs, across.outputs};
    const Planes<T> layout(geometry, 1, whole.slices, whole.rows, whole.columns);
    const Index count = whole.count(), area = whole.rows * whole.columns, taps = geometry.taps();
    const Index held = ceil_div(2048, layout.channel_size());  // small planes are copied together
    const Index slice_step = deep.stride * down.inputs * across.inputs;

    const T loser = (largest ? -1 : 1) * std::numeric_limits<T>::infinity();
    parallel_ranges(out[0].count() / count, count * taps, [&](Index begin, Index end) {
      Scratch scratch;
      T* const planes = scratch.take<T>(layout.size(held));
      Index* const shifted = scratch.take<Index>(taps);  // the places for one slice
      Pool<T> pool{planes,        layout.offsets(), shifted,        taps,
                   down.outputs,  across.outputs,   layout.pitch(), down.stride * across.inputs,
                   across.stride, firsts.data(),    largest};
      for (Index i = begin; i < end; ++i) {
        const Index own = (i - begin) % held;
        if (own == 0) {
          layout.fill(images.data<T>() + i * geometry.input_count(), std::min(held, end - i), whole,
                      loser, planes);
        }
        for (Index k = 0; k < whole.slices; ++k) {
          for (Index t = 0; k && t < taps; ++t) shifted[t] = places[t] + k * slice_step;
          pool.places = k ? shifted : places.data();
          pool.x = planes + own * layout.channel_size() + k * layout.plane_size();
          pool.first_places = firsts.data() + k * area;
          const Index at = i * count + k * area;
          loops<T>().pool(pool, out[0].data<T>() + at, out[1].data<std::int32_t>() + at);
        }
      }
    });
    return out;
  });
}

Result pool_largest(const Array& x, const Window& window) {
  const Geometry geometry(window);
  const Sweep& sweep = geometry.x;
  require(x.shape() == geometry.inputs(geometry.leading(x)), "pool: bad shapes");
  if (geometry.rank != 1 || geometry.is_adaptive || x.count() == 0 ||
      (is_dense(geometry) && has_few_neighbours(geometry, 64))) {
    return std::nullopt;
  }
  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array out = Array::result(geometry.outputs(geometry.leading(x)), x.dtype());
    const Array lines = contiguous(x);
    const Index taps = sweep.taps(), gap = taps > 1 ? sweep.offsets[1] - sweep.offsets[0] : 1;
    parallel_ranges(x.count() / sweep.inputs, sweep.outputs * taps, [&](Index begin, Index end) {
      // The windows that have no padding go together, and each of the others alone.
      for (Index j = 0, count; j < sweep.outputs; j += count) {
        const Index start = j * sweep.stride + sweep.lowest(), room = sweep.inputs - start;
        const Index first = ceil_div(std::max<Index>(-start, 0), gap),
                    inside = std::min(taps, ceil_div(room, gap)) - first;
        require(inside > 0, "bad window");
        count = inside < taps ? 1 : ceil_div(room - (taps - 1) * gap, sweep.stride);
        count = std::min(count, sweep.outputs - j);
        const T* const from = lines.data<T>() + begin * sweep.inputs + (start + first * gap);
        loops<T>().largest({from, sweep.inputs, sweep.stride}, inside, gap, end - begin, count,
                           {out.data<T>() + begin * sweep.outputs + j, sweep.outputs});
      }
    });
    return out;
  });
}

Result pool_extreme_backward(const Array& grad, const Array& places, const Window& window) {
  const Geometry geometry(window);
  require(
      grad.shape() == geometry.outputs(geometry.leading(grad)) && grad.shape() == places.shape(),
      "pool: bad shapes");
  if (places.dtype() != DType::I32 || !places.contiguous()) return std::nullopt;
  return with_float_type(grad.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Array terms = contiguous(grad);
    const Array out = Array::result(geometry.inputs(geometry.leading(grad)), grad.dtype());
    const Index inputs = geometry.input_count(), outputs = geometry.output_count();
    const auto overlap = [&](const Sweep& s) {
      if (geometry.is_adaptive) return ceil_div(s.outputs, s.inputs) + 1;
      return std::min(s.reach() + 1, s.outputs);
    };
    const bool is_long =
        overlap(geometry.z) * overlap(geometry.y) * overlap(geometry.x) > kLongestSum;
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
  return with_float_type(dtype, [&]<class T>(T) {
    const Array out = Array::result(geometry.outputs({}), dtype);
    T* next = out.data<T>();
    each_window(geometry, with_padding, [&](Span, Span, Span, Index count) { *next++ = T(count); });
    return out;
  });
}

Result pool_mean(const Array& x, const Window& window, bool with_padding,
                 std::optional<Index> divisor) {
  const Geometry geometry(window);
  require(x.shape() == geometry.inputs(geometry.leading(x)), "pool: bad shapes");
  const Index outputs = geometry.output_count();
  if (x.count() == 0 || x.count() > kSmall || outputs > 4 * kSmall || !is_dense(geometry)) {
    return std::nullopt;
  }
  return with_float_type(x.dtype(), [&]<class T>(T) {
    const Array out = Array::result(geometry.outputs(geometry.leading(x)), x.dtype());
    const Array in = contiguous(x);
    T* next = out.data<T>();
    for (Index first = 0; first < x.count(); first += geometry.input_count()) {
      const T* const channel = in.data<T>() + first;
      each_window(geometry, with_padding, [&](Span deep, Span down, Span across, Index count) {
        double total = 0;
        for (Index k = deep.begin; k < deep.end; ++k) {
          for (Index row = down.begin; row < down.end; ++row) {
            const T* const line = channel + (k * geometry.y.inputs + row) * geometry.x.inputs;
            total = std::accumulate(line + across.begin, line + across.end, total);
          }
        }
        *next++ = T(total / divisor.value_or(count));
      });
    }
    return out;
  });
}

Result pool_spread(const Array& y, const Window& window) { return summed(y, window, true); }

}  // namespace sg
