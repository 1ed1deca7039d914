// Convolutions as matrix products whose left operand is never put together: it is read in place
// from `Planes`, through tables of offsets, and the vectors run along the output channels. Where a
// group has too few of those to fill a vector, the vectors run along the positions.
#include "kernels/planes.h"

namespace sg {
namespace {

constexpr Index kTileArea = 448, kTileBytes = 256 << 10;
constexpr Index kBlockRows = 288, kBlockOutputs = 128;  // of one task's part of a weight's gradient
constexpr Index kMaxPartialSums = 8;

// The size of equal parts of `count`, none above `most`.
Index even_share(Index count, Index most) { return ceil_div(count, ceil_div(count, most)); }

// The sizes of one convolution, with `inputs` and `outputs` channels in each group, and its tiles.
// A task copies `held` of the channels at a time.
template <class T>
struct Plan {
  const Geometry& geometry;
  Index batch, groups, inputs, outputs, held;
  const Loops<T>& table = loops<T>();
  bool is_narrow = 2 * outputs <= table.lanes;
  Index depth = inputs * geometry.taps(), slice_depth = depth / geometry.z.taps();
  // The inputs that are copied for each output: a tile is seldom more than one slice deep.
  double spread = double(held) * geometry.z.taps() * geometry.y.stride * geometry.x.stride;
  Index area = std::clamp<Index>(Index(kTileBytes / sizeof(T) / spread), 64,
                                 is_narrow ? 8 * kTileArea : kTileArea);
  // A tile has whole slices, whole rows of one, or a part of a row, so its outputs are contiguous.
  Index columns = even_share(geometry.x.outputs, area),
        across = ceil_div(geometry.x.outputs, columns);
  Index rows = across > 1 ? 1 : even_share(geometry.y.outputs, area / columns),
        down = ceil_div(geometry.y.outputs, rows);
  Index slices = across * down > 1 ? 1 : even_share(geometry.z.outputs, area / columns / rows);
  Index tiles = ceil_div(geometry.z.outputs, slices) * down * across;
  Planes<T> planes{geometry, held, slices, rows, columns};
  double work = double(batch) * groups * depth * geometry.output_count() * (0.2 + outputs / 12.0);

  Tile tile(Index index) const {
    if (index == 0) return {0, 0, 0, slices, rows, columns};
    const Index front = index / across / down * slices, top = index / across % down * rows,
                left = index % across * columns;
    return {front,
            top,
            left,
            std::min(slices, geometry.z.outputs - front),
            std::min(rows, geometry.y.outputs - top),
            std::min(columns, geometry.x.outputs - left)};
  }

  // Where a tile starts among the outputs of a channel.
  Index start(const Tile& tile) const {
    return (tile.front * geometry.y.outputs + tile.top) * geometry.x.outputs + tile.left;
  }

  // Where in the planes each output of a whole tile is. A smaller tile has the first of these.
  Sizes positions() const {
    Sizes found;
    found.reserve(is_narrow ? 0 : slices * rows * columns);
    for (Index row = 0; row < slices * rows && !is_narrow; ++row) {
      const Index start = row / rows * planes.plane_size() + row % rows * planes.pitch();
      for (Index j = 0; j < columns; ++j) found.push_back(start + j);
    }
    return found;
  }

  // The first and the number of the terms that a slice of outputs needs, in the order of
  // `by_slice`. Where a volume is shallow, much of the kernel lies in the padding.
  std::pair<Index, Index> terms(Index slice) const {
    const Sweep& z = geometry.z;
    const auto is_padding = [&](Index tap) {
      const Index input = slice * z.stride + z.offsets[tap];
      return input < 0 || input >= z.inputs;
    };
    Index first = 0, end = z.taps();
    while (first < end && is_padding(first)) ++first;
    while (first < end && is_padding(end - 1)) --end;
    return {first * slice_depth, (end - first) * slice_depth};
  }

  // Reorders `pitch` items for each term, from (channel, slice, tap) to (slice, channel, tap).
  template <class Item>
  void by_slice(Item* items, Index pitch) const {
    const Index count = geometry.z.taps(), run = geometry.taps() / count * pitch;
    if (count == 1) return;
    Scratch scratch;
    Item* const from = scratch.take<Item>(depth * pitch);
    std::copy_n(items, depth * pitch, from);
    for (Index i = 0; i < inputs * count; ++i) {
      std::copy_n(from + i * run, run, items + (i % count * inputs + i / count) * run);
    }
  }
};

// Weight (group, output, k) is data[group * group_stride + output * output_stride + offsets[k]].
// With no offsets, k is its own.
template <class T>
struct Filters {
  const T* data;
  Index group_stride, output_stride;
  Sizes offsets;

  // Packs one panel, as `Loops::pack` would, or for a `pitch` of 1 a single filter.
  void pack(Index group, Index first, Index width, Index depth, Index pitch, T* out) const {
    const T* const from = data + group * group_stride + first * output_stride;
    if (offsets.empty() && pitch > 1)
      return loops<T>().pack({from, 1, output_stride}, depth, width, out);
    for (Index k = 0; k < depth; ++k, out += pitch) {
      const T* const column = from + (offsets.empty() ? k : offsets[k]);
      for (Index n = 0; n < pitch; ++n) out[n] = n < width ? column[n * output_stride] : 0;
    }
  }
};

// Writes the contiguous `out`, of the plan's outputs.
template <class T>
void slide(const Plan<T>& plan, const T* images, const Filters<T>& filters, const T* bias, T* out) {
  const Geometry& geometry = plan.geometry;
  const Index depth = plan.depth, area = geometry.output_count(), width = geometry.x.outputs;
  const Index pitch = plan.is_narrow ? 1 : plan.table.tile_columns;
  const Index panels = ceil_div(plan.outputs, pitch);
  const Buffer buffer(plan.groups * panels * pitch * depth * sizeof(T));
  T* const packed = static_cast<T*>(buffer.data());
  parallel_ranges(plan.groups * panels, pitch * depth, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Index first = i % panels * pitch;
      filters.pack(i / panels, first, std::min(pitch, plan.outputs - first), depth, pitch,
                   packed + i * pitch * depth);
      plan.by_slice(packed + i * pitch * depth, pitch);
    }
  });
  const Sizes positions = plan.positions();
  Sizes offsets(plan.planes.offsets(), plan.planes.offsets() + depth);
  plan.by_slice(offsets.data(), 1);

  // With few tiles, the output channels are shared out too.
  const Index count = plan.batch * plan.groups * plan.tiles;
  const Index parts = std::min(panels, ceil_div(2 * thread_count(), count));
  parallel_ranges(count * parts, Index(plan.work / (count * parts)), [&](Index begin, Index end) {
    Scratch scratch;
    T* const planes = scratch.take<T>(plan.planes.size(plan.inputs));
    const Index rows = plan.slices * plan.rows;
    T* const sums = scratch.take<T>(rows * plan.planes.pitch() * pitch + Planes<T>::kSlack);
    for (Index task = begin; task < end; ++task) {
      const Index part = task / count, image = task % count / plan.tiles,
                  group = image % plan.groups;
      const Tile tile = plan.tile(task % plan.tiles);
      plan.planes.fill(images + image * plan.inputs * geometry.input_count(), plan.inputs, tile, 0,
                       planes);

      for (Index panel = panels * part / parts; panel < panels * (part + 1) / parts; ++panel) {
        const Index first = panel * pitch, channels = std::min(pitch, plan.outputs - first);
        const T* const weights = packed + (group * panels + panel) * pitch * depth;
        const T* const start = bias ? bias + group * plan.outputs + first : nullptr;
        T* const to = out + (image * plan.outputs + first) * area + plan.start(tile);
        const Index slice = tile.rows * tile.columns;
        for (Index k = 0, next = 1; k < tile.slices; k = next++) {
          const auto terms = plan.terms(tile.front + k);
          const Index* const reads = offsets.data() + terms.first;
          const T* const factors = weights + terms.first * pitch;
          if (plan.is_narrow) {
            plan.table.correlate(planes + k * plan.planes.plane_size(), reads, factors,
                                 terms.second, start ? *start : 0, sums,
                                 (tile.rows - 1) * plan.planes.pitch() + tile.columns);
            plan.table.copy({sums, plan.planes.pitch(), 1}, tile.rows, tile.columns,
                            {to + k * slice, width});
            continue;
          }
          while (next < tile.slices && plan.terms(tile.front + next) == terms) ++next;
          plan.table.gathered_product(
              {planes, positions.data() + k * slice, reads, (next - k) * slice, terms.second},
              factors, channels, {start, 0, 1}, {sums + k * slice * pitch, pitch});
        }
        if (!plan.is_narrow) plan.table.copy({sums, 1, pitch}, channels, tile.count(), {to, area});
      }
    }
  });
}

// With one tap that reads each input, a convolution is a plain product with each image. That needs
// no transposition of the result, and pays where the image is large enough to fill the vectors.
bool is_pointwise(const Geometry& geometry, Index groups) {
  const auto is_identity = [](const Sweep& s) {
    return s.offsets == Sizes{0} && s.stride == 1 && s.inputs == s.outputs;
  };
  return geometry.rank == 3 && groups == 1 && geometry.output_count() >= 96 &&
         is_identity(geometry.z) && is_identity(geometry.y) && is_identity(geometry.x);
}

// `weight` is (outputs, inputs).
template <class T>
void mix_channels(const Array& images, Matrix<T> weight, const T* bias, const Array& out) {
  const Index inputs = images.size(1), outputs = out.size(1);
  const Index area = out.shape().product(2, out.rank());
  const Index length = outputs <= kThin ? 2048 : 256, blocks = ceil_div(area, length);
  parallel_for(out.size(0) * blocks, images.count() * (0.2 + outputs / 12.0), [&](Index task) {
    const Index image = task / blocks, first = task % blocks * length;
    const Product<T> p{outputs,
                       std::min(length, area - first),
                       inputs,
                       weight,
                       {images.data<T>() + image * inputs * area + first, area, 1},
                       nullptr,
                       {out.data<T>() + image * outputs * area + first, area}};
    Scratch scratch;
    if (outputs <= kThin) loops<T>().thin_product(p);
    else loops<T>().product(p, scratch.take<T>(kProductScratchBytes / sizeof(T)));
    for (Index i = 0; bias && i < outputs; ++i) {
      T *const row = p.c.from(i, 0).data, term = bias[i];
      for (Index j = 0; j < p.n; ++j) row[j] += term;
    }
  });
}

// Adds to `sums` (taps of the block's channels, outputs) what one tile gives to a weight's
// gradient.
template <class T>
void add_tile(const Plan<T>& plan, const Tile& tile, const T* planes, const Index* positions,
              Index taps, const T* grad, Index outputs, Rows<T> sums) {
  const Index area = plan.geometry.output_count(), length = tile.count();
  grad += plan.start(tile);
  const Index* const offsets = plan.planes.offsets();
  if (plan.is_narrow) {
    for (Index k = 0; k < tile.slices; ++k, grad += tile.rows * tile.columns) {
      const T* const slice = planes + k * plan.planes.plane_size();
      for (Index i = 0; i < taps * outputs; ++i) {
        const Matrix<T> x{slice + offsets[i / outputs], plan.planes.pitch(), 1};
        *sums.from(i / outputs, i % outputs).data +=
            plan.table.plane_dot(x, grad + i % outputs * area, tile.rows, tile.columns);
      }
    }
    return;
  }
  Scratch scratch;
  const Index pitch = plan.table.tile_columns;
  T* const panel = scratch.take<T>(length * pitch);
  for (Index first = 0; first < outputs; first += pitch) {
    const Index width = std::min(pitch, outputs - first);
    const Rows<T> c = sums.from(0, first);
    plan.table.pack({grad + first * area, 1, area}, length, width, panel);
    plan.table.gathered_product({planes, offsets, positions, taps, length}, panel, width,
                                {c.data, c.stride, 1}, c);
  }
}

// The inputs at `phase` within a stride are a convolution of the outputs with some of the taps.
Sweep reversed(const Sweep& forward, Index phase, Sizes& taps) {
  Sweep sweep{forward.outputs, ceil_div(forward.inputs - phase, forward.stride), 1, {}};
  for (Index n = 0; n < forward.taps(); ++n) {
    if ((phase - forward.offsets[n]) % forward.stride) continue;
    sweep.offsets.push_back((phase - forward.offsets[n]) / forward.stride);
    taps.push_back(n);
  }
  return sweep;
}

// The channels in each of `groups`, of an array with a batch or a weight with two such axes.
Index per_group(const Array& x, int axis, const Geometry& geometry, Index groups) {
  require(x.rank() == geometry.rank + 2 && groups > 0 && x.size(axis) % groups == 0,
          "conv: bad shapes");
  return x.size(axis) / groups;
}

}  // namespace

Result conv(const Array& x, const Array& weight, const Optional& bias, const Window& window,
            Index groups) {
  const Geometry geometry(window);
  const Index inputs = per_group(x, 1, geometry, groups);
  const Index outputs = per_group(weight, 0, geometry, groups);
  require(x.shape() == geometry.inputs({x.size(0), x.size(1)}) &&
              weight.shape() == geometry.kernel({weight.size(0), inputs}) &&
              (!bias || bias->shape() == Dims{weight.size(0)}),
          "conv: bad shapes");
  if (x.count() == 0 || weight.count() == 0 || !geometry.is_compact()) return std::nullopt;

  return with_float_type(common_dtype(x, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    const Array out = Array::result(geometry.outputs({x.size(0), weight.size(0)}), x.dtype());
    const Array images = contiguous(x), filters = contiguous(weight);
    const Optional offsets = contiguous(bias);
    const T* const start = offsets ? offsets->data<T>() : nullptr;
    if (is_pointwise(geometry, groups)) {
      mix_channels<T>(images, {filters.data<T>(), inputs, 1}, start, out);
      return out;
    }
    const Plan<T> plan{geometry, x.size(0), groups, inputs, outputs, inputs};
    slide<T>(plan, images.data<T>(), {filters.data<T>(), outputs * plan.depth, plan.depth, {}},
             start, out.data<T>());
    return out;
  });
}

Result conv_transpose(const Array& y, const Array& weight, const Optional& bias,
                      const Window& window, Index groups) {
  const Geometry geometry(window);
  const Index outputs = per_group(weight, 0, geometry, groups), inputs = weight.size(1);
  Index channels;
  if (__builtin_mul_overflow(inputs, groups, &channels)) throw std::bad_alloc();
  require(y.rank() > 0 && y.shape() == geometry.outputs({y.size(0), weight.size(0)}) &&
              weight.shape() == geometry.kernel({weight.size(0), inputs}) &&
              (!bias || bias->shape() == Dims{channels}),
          "conv: bad shapes");
  if (y.count() == 0 || weight.count() == 0 || !geometry.is_compact()) return std::nullopt;

  return with_float_type(common_dtype(y, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    const Sweep &deep = geometry.z, &down = geometry.y, &across = geometry.x;
    const Array out = Array::result(geometry.inputs({y.size(0), channels}), y.dtype());
    const Array images = contiguous(y), weights = contiguous(weight);
    const Array offsets = bias ? contiguous(*bias) : zeroed(Array::empty({channels}, y.dtype()));
    const T* const start = bias ? offsets.data<T>() : nullptr;
    if (is_pointwise(geometry, groups)) {
      mix_channels<T>(images, {weights.data<T>(), 1, inputs}, start, out);
      return out;
    }
    const Index taps = geometry.taps();
    const auto phases = [](const Sweep& sweep) { return std::min(sweep.stride, sweep.inputs); };

    for (Index phase = 0; phase < phases(deep) * phases(down) * phases(across); ++phase) {
      const Index front = phase / phases(across) / phases(down),
                  top = phase / phases(across) % phases(down), left = phase % phases(across);
      Sizes slices, rows, columns;
      const Geometry part(reversed(deep, front, slices), reversed(down, top, rows),
                          reversed(across, left, columns));
      const Array target =
          out.reshaped({y.size(0), channels, deep.inputs, down.inputs, across.inputs})
              .sliced(2, front, part.z.outputs, deep.stride)
              .sliced(3, top, part.y.outputs, down.stride)
              .sliced(4, left, part.x.outputs, across.stride);
      if (part.taps() == 0) {
        copy_into(target, offsets.reshaped({channels, 1, 1, 1}));
        continue;
      }
      Filters<T> filters{weights.data<T>(), outputs * inputs * taps, taps, {}};
      for (Index slice : slices) {
        for (Index row : rows) {
          for (Index column : columns) {
            filters.offsets.push_back((slice * down.taps() + row) * across.taps() + column);
          }
        }
      }
      for (Index i = 0; i < (outputs - 1) * part.taps(); ++i) {
        filters.offsets.push_back(filters.offsets[i] + inputs * taps);
      }
      const Array sums = target.contiguous() ? target : target.empty_like();
      slide<T>({part, y.size(0), groups, outputs, inputs, outputs}, images.data<T>(), filters,
               start, sums.data<T>());
      if (!target.contiguous()) copy_into(target, sums);
    }
    return out;
  });
}

Result conv_weight(const Array& x, const Array& y, const Window& window, Index groups) {
  const Geometry geometry(window);
  const Index inputs = per_group(x, 1, geometry, groups),
              outputs = per_group(y, 1, geometry, groups);
  require(x.shape() == geometry.inputs({x.size(0), x.size(1)}) &&
              y.shape() == geometry.outputs({x.size(0), y.size(1)}),
          "conv: bad shapes");
  if (x.count() == 0 || y.count() == 0 || !geometry.is_compact()) return std::nullopt;

  return with_float_type(common_dtype(x, y), [&](auto zero) {
    using T = decltype(zero);
    const Array images = contiguous(x), grads = contiguous(y);
    const Array out = Array::result(geometry.kernel({y.size(1), inputs}), x.dtype());
    const Index taps = geometry.taps();
    const Index held = even_share(inputs, std::max<Index>(1, kBlockRows / taps));
    const Plan<T> plan{geometry, x.size(0), groups, inputs, outputs, held};
    const Sizes positions = plan.positions();
    const Index down = ceil_div(inputs, held), across = ceil_div(outputs, kBlockOutputs);
    // A small weight has too few blocks to share out, so parts of the batch are summed apart.
    const Index blocks = groups * down * across, tiles = plan.batch * plan.tiles;
    const Index parts = std::clamp<Index>(kMaxPartialSums / blocks, 1, tiles);
    const Array partial = parts == 1 ? out : Array::empty({parts, out.count()}, x.dtype());

    parallel_for(parts * blocks, plan.work, [&](Index task) {
      const Index part = task / blocks, group = task % blocks / (down * across);
      const Index input = task / across % down * held, output = task % across * kBlockOutputs;
      const Index channels = std::min(held, inputs - input), height = channels * taps;
      const Index width = std::min(kBlockOutputs, outputs - output);
      Scratch scratch;
      T* const planes = scratch.take<T>(plan.planes.size(held));
      T* const sums = scratch.take<T>(height * width);
      std::fill_n(sums, height * width, zero);
      const Index first = tiles * part / parts, end = tiles * (part + 1) / parts;
      std::vector<double> earlier(end - first > kLongestSum ? height * width : 0);
      for (Index i = first; i < end; ++i) {
        if (i > first && (i - first) % kLongestSum == 0) {
          for (Index j = 0; j < height * width; ++j) earlier[j] += std::exchange(sums[j], zero);
        }
        const Index image = i / plan.tiles * groups + group;
        const Tile tile = plan.tile(i % plan.tiles);
        plan.planes.fill(images.data<T>() + (image * inputs + input) * geometry.input_count(),
                         channels, tile, 0, planes);
        add_tile<T>(plan, tile, planes, positions.data(), height,
                    grads.data<T>() + (image * outputs + output) * geometry.output_count(), width,
                    {sums, width});
      }
      for (std::size_t j = 0; j < earlier.size(); ++j) sums[j] = T(earlier[j] + sums[j]);
      const Index row = (part * groups + group) * outputs + output;
      plan.table.copy({sums, 1, width}, width, height,
                      {partial.data<T>() + row * plan.depth + input * taps, plan.depth});
    });
    if (parts > 1) sum_parts(partial, out);
    return out;
  });
}

}  // namespace sg
