// A convolution or its transpose, as taps that each read one patch and add to another.
#pragma once

#include "kernels/convolution.h"
#include "kernels/patch.h"

namespace sg {

// Both geometries have the same cells, and the same taps. A cell of a convolution is one output. A
// cell of its transpose is a whole stride of them, and each tap adds to one phase of that.
struct Stencil {
  Geometry source, target;

  Stencil(const Geometry& geometry, bool is_transposed) : source(geometry), target(geometry) {
    for (Sweep Geometry::* axis : {&Geometry::z, &Geometry::y, &Geometry::x}) {
      const Sweep& given = geometry.*axis;
      Sweep &from = source.*axis, &to = target.*axis;
      if (!is_transposed) {
        to = {given.outputs, given.outputs, 1, Sizes(given.taps())};
        continue;
      }
      to.outputs = from.outputs = ceil_div(given.inputs, given.stride);
      from.inputs = given.outputs;
      from.stride = 1;
      for (Index n = 0; n < given.taps(); ++n) {
        to.offsets[n] = (given.offsets[n] % given.stride + given.stride) % given.stride;
        from.offsets[n] = (to.offsets[n] - given.offsets[n]) / given.stride;
      }
    }
  }

  // About how many positions each patch has for each cell. A tile is seldom several slices deep.
  double source_spread() const { return phases_of(source) * source.z.taps(); }
  double target_spread() const { return phases_of(target); }
  double spread() const { return std::max(source_spread(), target_spread()); }

 private:
  static double phases_of(const Geometry& geometry) {
    const auto along = [](const Sweep& s) { return double(std::min(s.stride, s.taps() + 1)); };
    return along(geometry.z) * along(geometry.y) * along(geometry.x);
  }
};

// The taps of a stencil, sorted by the phase of the target that they add to.
struct Phases {
  Sizes taps, order;  // which tap is at each place, and the place of each tap
  Sizes starts;       // the place of each phase's first tap, and then the number of taps

  template <class T>
  explicit Phases(const Patch<T>& target)
      : taps(target.taps().size()), order(taps), starts(target.size() / target.phase_size() + 1) {
    for (Index offset : target.taps()) ++starts[offset / target.phase_size() + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    Sizes next = starts;
    for (Index t = 0; t < Index(taps.size()); ++t) {
      order[t] = next[target.taps()[t] / target.phase_size()]++;
      taps[order[t]] = t;
    }
  }

  Index count() const { return Index(starts.size()) - 1; }
};

}  // namespace sg
