// Max and min pooling with the vectors along the channels, which fills them however small the
// planes are. The places go through the same copies as the values, so both must be 32 bits wide.
#pragma once

#include <limits>

#include "kernels/stencil.h"

namespace sg {

// `places` has the offset in a plane of each tap, and `firsts` the place of each output's first tap
// that is not in the padding.
inline void search_across_channels(const Array& images, const Geometry& geometry, bool largest,
                                   const Sizes& places, const std::int32_t* firsts,
                                   const Arrays& out) {
  const Products<float>& table = products<float>();
  const Index lanes = table.lanes, inputs = geometry.input_count(),
              outputs = geometry.output_count();
  const Index channels = images.count() / inputs;
  const Stencil stencil(geometry, false);
  const Tiling regions(geometry, 1, std::max<Index>(Index(2048 / stencil.spread()), 64));
  const Patch<float> source(geometry, regions.whole(), lanes),
      target(stencil.target, regions.whole(), lanes);
  const float loser = (largest ? -1 : 1) * std::numeric_limits<float>::infinity();

  std::vector<std::int32_t> corners;  // of each output, in its plane
  corners.reserve(outputs);
  for (Index row = 0; row < geometry.z.outputs * geometry.y.outputs; ++row) {
    const Index slice = row / geometry.y.outputs * geometry.z.stride;
    const Index start = (slice * geometry.y.inputs + row % geometry.y.outputs * geometry.y.stride) *
                        geometry.x.inputs;
    for (Index j = 0; j < geometry.x.outputs; ++j)
      corners.push_back(std::int32_t(start + j * geometry.x.stride));
  }

  const Index cost = lanes * regions.whole().count() * geometry.taps() / 2;
  parallel_ranges(ceil_div(channels, lanes) * regions.count(), cost, [&](Index begin, Index end) {
    Scratch scratch;
    float* const patch = scratch.take<float>(source.size());
    float* const found[] = {scratch.take<float>(target.size()), scratch.take<float>(target.size())};
    for (Index task = begin; task < end; ++task) {
      const Region region = regions[task % regions.count()];
      const Index first = task / regions.count() * lanes, count = std::min(lanes, channels - first);
      const Index start = geometry.first_output(region.tile);
      source.fill({images.data<float>() + first * inputs, count, 0}, region, patch, false, loser);
      table.depthwise_extreme(
          {patch, source.cells().data(), source.taps().data(), region.count(), geometry.taps()},
          {&corners[start], places.data(), firsts + start}, largest, found[0], found[1]);
      for (int i : {0, 1})
        target.drain(found[i], region, {out[i].data<float>() + first * outputs, count, 0},
                     [](float*, Index) {});
    }
  });
}

}  // namespace sg
