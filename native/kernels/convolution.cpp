// Convolutions as matrix products. The inputs under a few output positions are copied into a
// matrix of patches, small enough to stay in the cache: a row for each channel and tap, and a
// column for each position.
#include "kernels/kernels.h"
#include "runtime/isa.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kPatchBytes = 192 << 10, kMostKeptBytes = 4 << 20;
constexpr Index kBlockRows = 192;  // of patches, where the channels can be cut into blocks
constexpr Index kMostPartialSums = 8;

// Output o reads input o * stride - padding + tap * dilation.
struct Axis {
  Index inputs = 1, outputs = 1, taps = 1, stride = 1, padding = 0, dilation = 1;

  Index offset(Index tap) const { return tap * dilation - padding; }
  // The first output at which `tap` reads input `position` or a later one.
  Index reaching(Index tap, Index position) const {
    return ceil_div(std::max<Index>(position - offset(tap), 0), stride);
  }
};

// A convolution along one axis is one of height 1.
struct Geometry {
  Axis y, x;
  int rank;

  explicit Geometry(const Window& window) : rank(window.empty() ? 0 : int(window[0].size())) {
    require(window.size() == 6 && (rank == 1 || rank == 2), "conv: bad window");
    for (const std::vector<Index>& field : window) {
      require(int(field.size()) == rank, "conv: bad window");
      for (Index n : field)
        require(n >= (&field != &window[4]) && n < 1ll << 31, "conv: bad window");
    }
    const auto axis = [&](int i) {
      return Axis{window[0][i], window[1][i], window[2][i],
                  window[3][i], window[4][i], window[5][i]};
    };
    x = axis(rank - 1);
    if (rank == 2) y = axis(0);
  }

  Index size(Index Axis::* field) const { return y.*field * x.*field; }
  Dims shape(Index first, Index second, Index Axis::* field) const {
    return rank == 1 ? Dims{first, second, x.*field} : Dims{first, second, y.*field, x.*field};
  }

  // Calls visit(patch offset, input offset, count) for each run of a row of patches that reads
  // real inputs, in `channels` planes and at the output positions from `begin` to `end`.
  template <class Visit>
  void each_run(Index channels, Index begin, Index end, const Visit& visit) const {
    for (Index row = 0; row < channels * y.taps * x.taps; ++row) {
      const Index tap_x = row % x.taps, tap_y = row / x.taps % y.taps;
      const Index plane = row / x.taps / y.taps * y.inputs * x.inputs;
      const Index left = x.reaching(tap_x, 0),
                  right = std::min(x.reaching(tap_x, x.inputs), x.outputs);
      for (Index line = begin / x.outputs; line * x.outputs < end; ++line) {
        const Index source = line * y.stride + y.offset(tap_y), start = line * x.outputs;
        const Index first = std::max(left, begin - start), last = std::min(right, end - start);
        if (source < 0 || source >= y.inputs || first >= last) continue;
        visit(row * (end - begin) + start + first - begin,
              plane + source * x.inputs + first * x.stride + x.offset(tap_x), last - first);
      }
    }
  }
};

// The sizes of one convolution, with `inputs` and `outputs` channels in each group.
template <class T>
struct Plan {
  const Geometry& geometry;
  Index batch, groups, inputs, outputs;
  Index taps = geometry.size(&Axis::taps);
  Index input_area = geometry.size(&Axis::inputs), positions = geometry.size(&Axis::outputs);
  Index block_channels = std::max<Index>(1, kBlockRows / taps);
  Index blocks = ceil_div(inputs, block_channels);
  double work = double(batch) * groups * inputs * taps * positions * (1 + outputs / 12.0);

  // How many positions go into one matrix of patches.
  Index columns(Index channels) const {
    const Index fitting = kPatchBytes / Index(sizeof(T)) / std::max<Index>(channels * taps, 1);
    return std::min(positions, std::max<Index>(fitting / 64, 1) * 64);
  }

  // Room for one matrix of patches. A thread keeps its own, unless that would be large.
  T* patches(Index channels, std::vector<T>& temporary) const {
    thread_local std::vector<T> kept;
    const std::size_t count = channels * taps * columns(channels);
    std::vector<T>& buffer = count * sizeof(T) <= kMostKeptBytes ? kept : temporary;
    buffer.resize(std::max(buffer.size(), count));
    return buffer.data();
  }

  T* gather(const T* planes, Index channels, Index begin, Index end, T* out) const {
    const Index stride = geometry.x.stride;
    std::fill_n(out, channels * taps * (end - begin), T(0));
    geometry.each_run(channels, begin, end, [=](Index to, Index from, Index count) {
      if (stride == 1) std::copy_n(planes + from, count, out + to);
      else
        for (Index i = 0; i < count; ++i) out[to + i] = planes[from + i * stride];
    });
    return out;
  }

  void scatter(const T* patches, T* planes, Index channels, Index begin, Index end) const {
    const Index stride = geometry.x.stride;
    geometry.each_run(channels, begin, end, [=](Index from, Index to, Index count) {
      for (Index i = 0; i < count; ++i) planes[to + i * stride] += patches[from + i];
    });
  }
};

template <class T>
void multiply(const Product<T>& product) {
  loops<T>().product(product, static_cast<T*>(product_scratch()));
}

bool has_shape(const Array& x, const Dims& shape) { return x.shape() == shape; }

// The channels in each of `groups`, of an array with a batch or a weight with two such axes.
Index per_group(const Array& x, int axis, const Geometry& geometry, Index groups) {
  require(x.rank() == geometry.rank + 2 && groups > 0 && x.size(axis) % groups == 0,
          "conv: bad shapes");
  return x.size(axis) / groups;
}

Result contiguous_bias(const std::optional<Array>& bias, Index channels) {
  require(!bias || has_shape(*bias, {channels}), "conv: bad shapes");
  return bias ? Result(contiguous(*bias)) : std::nullopt;
}

}  // namespace

Result conv(const Array& x, const Array& weight, const std::optional<Array>& bias,
            const Window& window, Index groups) {
  const Geometry geometry(window);
  const Index inputs = per_group(x, 1, geometry, groups);
  const Index outputs = per_group(weight, 0, geometry, groups);
  require(has_shape(x, geometry.shape(x.size(0), x.size(1), &Axis::inputs)) &&
              has_shape(weight, geometry.shape(weight.size(0), inputs, &Axis::taps)),
          "conv: bad shapes");
  if (bias && bias->dtype() != x.dtype()) return std::nullopt;

  return with_float_type(common_dtype(x, weight), [&](auto zero) {
    using T = decltype(zero);
    const Array out =
        Array::empty(geometry.shape(x.size(0), weight.size(0), &Axis::outputs), x.dtype());
    const Array images = contiguous(x), filters = contiguous(weight);
    const Result offsets = contiguous_bias(bias, weight.size(0));
    if (out.count() == 0) return out;
    const Plan<T> plan{geometry, x.size(0), groups, inputs, outputs};
    const Index depth = inputs * plan.taps, width = plan.columns(inputs);
    const Index strips = ceil_div(plan.positions, width);

    parallel_for(plan.batch * groups * strips, plan.work, [&](Index task) {
      const Index image = task / strips, group = image % groups;
      const Index begin = task % strips * width, count = std::min(width, plan.positions - begin);
      const T* const planes = images.data<T>() + image * inputs * plan.input_area;
      std::vector<T> temporary;
      T* const patches = plan.patches(inputs, temporary);
      T* const c = out.data<T>() + image * outputs * plan.positions + begin;
      multiply<T>({outputs,
                   count,
                   depth,
                   {filters.data<T>() + group * outputs * depth, depth, 1},
                   {plan.gather(planes, inputs, begin, begin + count, patches), count, 1},
                   nullptr,
                   c,
                   plan.positions});
      for (Index row = 0; offsets && row < outputs; ++row) {
        const T offset = offsets->data<T>()[group * outputs + row];
        for (Index i = 0; i < count; ++i) c[row * plan.positions + i] += offset;
      }
    });
    return out;
  });
}

Result conv_transpose(const Array& y, const Array& weight, const std::optional<Array>& bias,
                      const Window& window, Index groups) {
  const Geometry geometry(window);
  const Index outputs = per_group(weight, 0, geometry, groups), inputs = weight.size(1);
  require(y.rank() > 0 && has_shape(y, geometry.shape(y.size(0), weight.size(0), &Axis::outputs)) &&
              has_shape(weight, geometry.shape(weight.size(0), inputs, &Axis::taps)),
          "conv: bad shapes");
  if (bias && bias->dtype() != y.dtype()) return std::nullopt;
  Index channels;
  if (__builtin_mul_overflow(inputs, groups, &channels)) throw std::bad_alloc();

  return with_float_type(common_dtype(y, weight), [&](auto zero) {
    using T = decltype(zero);
    const Array out = Array::empty(geometry.shape(y.size(0), channels, &Axis::inputs), y.dtype());
    const Array images = contiguous(y), filters = contiguous(weight);
    const Result offsets = contiguous_bias(bias, channels);
    if (out.count() == 0) return out;
    const Plan<T> plan{geometry, y.size(0), groups, inputs, outputs};
    const Index depth = inputs * plan.taps;

    parallel_for(plan.batch * groups * plan.blocks, plan.work, [&](Index task) {
      const Index image = task / plan.blocks, group = image % groups;
      const Index first = task % plan.blocks * plan.block_channels;
      const Index block = std::min(plan.block_channels, inputs - first),
                  width = plan.columns(block);
      T* const planes = out.data<T>() + (image * inputs + first) * plan.input_area;
      for (Index channel = 0; channel < block; ++channel) {
        const T offset = offsets ? offsets->data<T>()[group * inputs + first + channel] : 0;
        std::fill_n(planes + channel * plan.input_area, plan.input_area, offset);
      }
      const Matrix<T> a{filters.data<T>() + group * outputs * depth + first * plan.taps, 1, depth};
      const Matrix<T> b{images.data<T>() + image * outputs * plan.positions, plan.positions, 1};
      std::vector<T> temporary;
      T* const patches = plan.patches(block, temporary);
      for (Index begin = 0; outputs && begin < plan.positions; begin += width) {
        const Index count = std::min(width, plan.positions - begin);
        multiply<T>(
            {block * plan.taps, count, outputs, a, b.from(0, begin), nullptr, patches, count});
        plan.scatter(patches, planes, block, begin, begin + count);
      }
    });
    return out;
  });
}

Result conv_weight(const Array& x, const Array& y, const Window& window, Index groups) {
  const Geometry geometry(window);
  const Index inputs = per_group(x, 1, geometry, groups),
              outputs = per_group(y, 1, geometry, groups);
  require(has_shape(x, geometry.shape(x.size(0), x.size(1), &Axis::inputs)) &&
              has_shape(y, geometry.shape(x.size(0), y.size(1), &Axis::outputs)),
          "conv: bad shapes");
  if (x.count() == 0 || y.count() == 0) return std::nullopt;

  return with_float_type(common_dtype(x, y), [&](auto zero) {
    using T = decltype(zero);
    const Array images = contiguous(x), grads = contiguous(y);
    const Plan<T> plan{geometry, x.size(0), groups, inputs, outputs};
    // A small weight has too few blocks to share out, so parts of the batch are summed apart.
    const Index parts = std::clamp<Index>(kMostPartialSums / (groups * plan.blocks), 1, plan.batch);
    const Dims weight = geometry.shape(y.size(1), inputs, &Axis::taps);
    Dims shape{parts};
    for (int axis = 0; axis < weight.rank(); ++axis) shape.push(weight[axis]);
    const Array sums = Array::empty(parts == 1 ? weight : shape, x.dtype());
    const Index depth = inputs * plan.taps;

    parallel_for(parts * groups * plan.blocks, plan.work, [&](Index task) {
      const Index part = task / plan.blocks / groups, group = task / plan.blocks % groups;
      const Index first = task % plan.blocks * plan.block_channels;
      const Index block = std::min(plan.block_channels, inputs - first),
                  width = plan.columns(block);
      T* const c = sums.data<T>() + (part * groups + group) * outputs * depth + first * plan.taps;
      std::vector<T> temporary;
      T* const patches = plan.patches(block, temporary);
      const T* so_far = nullptr;
      for (Index n = plan.batch * part / parts; n < plan.batch * (part + 1) / parts; ++n) {
        const Index image = n * groups + group;
        const T* const planes = images.data<T>() + (image * inputs + first) * plan.input_area;
        const Matrix<T> a{grads.data<T>() + image * outputs * plan.positions, plan.positions, 1};
        for (Index begin = 0; begin < plan.positions; begin += width, so_far = c) {
          const Index count = std::min(width, plan.positions - begin);
          const Matrix<T> b{plan.gather(planes, block, begin, begin + count, patches), 1, count};
          multiply<T>(
              {outputs, block * plan.taps, count, a.from(0, begin), b, so_far, c, depth, depth});
        }
      }
    });
    return parts == 1 ? sums : reduce(Reduce::Sum, sums, {0}, false).value();
  });
}

}  // namespace sg
