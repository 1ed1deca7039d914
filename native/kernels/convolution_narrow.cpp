// A convolution whose groups have too few output channels to fill a vector. Its vectors run along
// the positions, which it reads from `Planes`.
#include "kernels/convolution.h"
#include "kernels/planes.h"

namespace sg {
namespace {

constexpr Index kMaxArea = 3584, kPlanesBytes = 256 << 10;
constexpr Index kBlockTerms = 288;  // of one task's part of a weight's gradient

template <class T>
bool takes(const Convolution<T>& conv) {
  return 2 * conv.outputs <= conv.table.lanes;
}

// A task copies `per_chunk` channels of a tile at a time. The tiles are those of one image.
template <class T>
struct Plan {
  const Geometry& geometry;
  Index per_chunk;

  // The inputs that are copied for each output: a tile is seldom more than one slice deep.
  const double spread =
      double(per_chunk) * geometry.z.taps() * geometry.y.stride * geometry.x.stride;
  const Tiling tiles{geometry, 1,
                     std::clamp<Index>(Index(kPlanesBytes / sizeof(T) / spread), 64, kMaxArea)};
  const Tile whole = tiles.whole().tile;
  const Planes<T> planes{geometry, per_chunk, whole.slices, whole.rows, whole.columns};
};

// Writes the contiguous `out`, of the outputs of `geometry`. Its taps are these of the filters.
template <class T>
void slide(const Convolution<T>& conv, const Geometry& geometry, const Sizes& taps,
           const Operands<T>& operands, T* out) {
  const Plan<T> plan{geometry, conv.inputs};
  const Index depth = conv.inputs * geometry.taps(), area = geometry.output_count();
  std::vector<T> weights;
  weights.reserve(conv.groups * conv.outputs * depth);
  for (Index i = 0; i < conv.groups * conv.outputs; ++i) {
    const Matrix<T> filters = conv.filters(operands.weight, i / conv.outputs);
    for (Index c = 0; c < conv.inputs; ++c) {
      for (Index tap : taps) weights.push_back(filters.from(c, i % conv.outputs).data[tap]);
    }
  }

  const Loops<T>& table = loops<T>();
  const Index tiles = plan.tiles.count(), tasks = conv.batch * conv.groups * tiles;
  const Index pitch = plan.planes.pitch();
  const double work = conv.work() * geometry.taps() / conv.geometry.taps();
  parallel_ranges(tasks, Index(work / tasks), [&](Index begin, Index end) {
    Scratch scratch;
    T* const planes = scratch.take<T>(plan.planes.size(conv.inputs));
    T* const sums = scratch.take<T>(plan.whole.rows * pitch + Planes<T>::kSlack);
    for (Index task = begin; task < end; ++task) {
      const Index image = task / tiles, first = image % conv.groups * conv.outputs;
      const Tile tile = plan.tiles[task % tiles].tile;
      plan.planes.fill(operands.source + image * conv.inputs * geometry.input_count(), conv.inputs,
                       tile, 0, planes);
      for (Index j = 0; j < conv.outputs; ++j) {
        T* const to = out + (image * conv.outputs + j) * area + plan.geometry.first_output(tile);
        for (Index k = 0; k < tile.slices; ++k) {
          table.correlate(planes + k * plan.planes.plane_size(), plan.planes.offsets(),
                          &weights[(first + j) * depth], depth,
                          operands.bias ? operands.bias[first + j] : 0, sums,
                          (tile.rows - 1) * pitch + tile.columns);
          table.copy({sums, pitch, 1}, tile.rows, tile.columns,
                     {to + k * tile.rows * tile.columns, geometry.x.outputs});
        }
      }
    }
  });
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

template <class T>
void slide_transposed(const Convolution<T>& conv, const Operands<T>& operands) {
  const Sweep &deep = conv.geometry.z, &down = conv.geometry.y, &across = conv.geometry.x;
  const Index channels = conv.groups * conv.outputs;
  const Array out =
      operands.target.reshaped({conv.batch, channels, deep.inputs, down.inputs, across.inputs});
  const Array bias = zeroed(Array::empty({channels, 1, 1, 1}, out.dtype()));
  if (operands.bias) std::copy_n(operands.bias, channels, bias.data<T>());
  const auto phases = [](const Sweep& sweep) { return std::min(sweep.stride, sweep.inputs); };

  for (Index phase = 0; phase < phases(deep) * phases(down) * phases(across); ++phase) {
    const Index front = phase / phases(across) / phases(down),
                top = phase / phases(across) % phases(down), left = phase % phases(across);
    Sizes slices, rows, columns, taps;
    const Geometry part(reversed(deep, front, slices), reversed(down, top, rows),
                        reversed(across, left, columns));
    const Array target = out.sliced(2, front, part.z.outputs, deep.stride)
                             .sliced(3, top, part.y.outputs, down.stride)
                             .sliced(4, left, part.x.outputs, across.stride);
    if (part.taps() == 0) {
      copy_into(target, bias);
      continue;
    }
    for (Index slice : slices) {
      for (Index row : rows) {
        for (Index column : columns)
          taps.push_back((slice * down.taps() + row) * across.taps() + column);
      }
    }
    const Array sums = target.contiguous() ? target : target.empty_like();
    slide(conv, part, taps, operands, sums.data<T>());
    if (!target.contiguous()) copy_into(target, sums);
  }
}

}  // namespace

template <class T>
bool NarrowConvolution<T>::apply(const Convolution<T>& conv, const Operands<T>& operands) {
  if (!takes(conv)) return false;
  const Array& out = operands.target;
  if (conv.is_transposed) {
    slide_transposed(conv, operands);
  } else {
    Sizes taps(conv.geometry.taps());
    std::iota(taps.begin(), taps.end(), 0);
    slide(conv, conv.geometry, taps, operands, out.data<T>());
  }
  operands.epilogue.apply(out.data<T>());
  return true;
}

template <class T>
bool NarrowConvolution<T>::differentiate(const Convolution<T>& conv,
                                         const WeightOperands<T>& operands) {
  if (!takes(conv)) return false;
  const Index taps = conv.geometry.taps(), area = conv.target_area();
  const Plan<T> plan{conv.geometry,
                     even_share(conv.inputs, std::max<Index>(1, kBlockTerms / taps))};
  const Index chunks = ceil_div(conv.inputs, plan.per_chunk), tiles = plan.tiles.count();
  const Loops<T>& table = loops<T>();

  const auto sum = [&](Index block, Index begin, Index end, T* weight) {
    const Index group = block / chunks, input = block % chunks * plan.per_chunk;
    const Index channels = std::min(plan.per_chunk, conv.inputs - input), terms = channels * taps;
    Scratch scratch;
    T* const planes = scratch.take<T>(plan.planes.size(plan.per_chunk));
    T* const sums = scratch.take<T>(conv.outputs * terms);
    std::fill_n(sums, conv.outputs * terms, T(0));
    for (Index i = begin; i < end; ++i) {
      const Index image = i / tiles * conv.groups + group;
      const Tile tile = plan.tiles[i % tiles].tile;
      plan.planes.fill(operands.source + (image * conv.inputs + input) * conv.source_area(),
                       channels, tile, 0, planes);
      for (Index j = 0; j < conv.outputs; ++j) {
        const T* grad =
            operands.grad + (image * conv.outputs + j) * area + plan.geometry.first_output(tile);
        for (Index k = 0; k < tile.slices; ++k, grad += tile.rows * tile.columns) {
          for (Index t = 0; t < terms; ++t) {
            const T* const first = planes + k * plan.planes.plane_size() + plan.planes.offsets()[t];
            sums[j * terms + t] +=
                table.plane_dot({first, plan.planes.pitch(), 1}, grad, tile.rows, tile.columns);
          }
        }
      }
    }
    table.copy({sums, terms, 1}, conv.outputs, terms, conv.filter_rows(weight, group, input, 0));
  };
  sum_over_regions(conv, conv.groups * chunks, conv.batch * tiles, operands.weight, sum);
  return true;
}

template struct NarrowConvolution<float>;
template struct NarrowConvolution<double>;

}  // namespace sg
