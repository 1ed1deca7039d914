// The geometry of a window, which convolution and pooling share.
#pragma once

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {

// Output o reads the inputs o * stride + offsets[n], of which those outside are padding.
struct Sweep {
  Index inputs = 1, outputs = 1, stride = 1;
  Sizes offsets{0};

  Index taps() const { return Index(offsets.size()); }
  Index lowest() const { return std::min(offsets.front(), offsets.back()); }
  // How many strides the last tap is beyond the first.
  Index reach() const { return std::abs(offsets.back() - offsets.front()) / stride; }
};

// A box of outputs.
struct Tile {
  Index front, top, left, slices, rows, columns;

  Index count() const { return slices * rows * columns; }
};

// A window along fewer than three axes is one of depth 1, and of height 1.
struct Geometry {
  Sweep z, y, x;
  int rank = 3;
  bool is_adaptive = false;  // only the numbers of inputs and outputs are given

  Geometry(const Sweep& z, const Sweep& y, const Sweep& x) : z(z), y(y), x(x) {}
  explicit Geometry(const Window& window)
      : rank(window.empty() ? 0 : int(window[0].size())), is_adaptive(window.size() == 2) {
    require((window.size() == 6 || is_adaptive) && rank >= 1 && rank <= 3, "bad window");
    for (std::size_t field = 0; field < window.size(); ++field) {
      require(int(window[field].size()) == rank, "bad window");
      double count = 1;
      for (Index n : window[field]) {
        require(n >= (field != 4) && n < 1ll << 31, "bad window");
        count *= n;
      }
      if (field < 3 && count >= 0x1p62) throw std::bad_alloc();
    }
    for (int i = 0; i < rank; ++i) {
      Sweep& sweep = i == rank - 1 ? x : i == rank - 2 ? y : z;
      sweep.inputs = window[0][i];
      sweep.outputs = window[1][i];
      if (is_adaptive) continue;
      sweep.stride = window[3][i];
      sweep.offsets.resize(window[2][i]);
      for (Index n = 0; n < sweep.taps(); ++n) sweep.offsets[n] = n * window[5][i] - window[4][i];
    }
  }

  Index taps() const { return z.taps() * y.taps() * x.taps(); }
  Index input_count() const { return z.inputs * y.inputs * x.inputs; }
  Index output_count() const { return z.outputs * y.outputs * x.outputs; }
  // Where a tile starts among the outputs of a channel.
  Index first_output(const Tile& tile) const {
    return (tile.front * y.outputs + tile.top) * x.outputs + tile.left;
  }
  // Shapes that start with `leading`.
  Dims inputs(const Dims& leading) const { return shape(leading, z.inputs, y.inputs, x.inputs); }
  Dims outputs(const Dims& leading) const {
    return shape(leading, z.outputs, y.outputs, x.outputs);
  }
  Dims kernel(const Dims& leading) const { return shape(leading, z.taps(), y.taps(), x.taps()); }
  // The sizes of an array before those that the window slides over.
  Dims leading(const Array& array) const {
    return {array.shape().data(), std::max(array.rank() - rank, 0)};
  }

  // A huge dilation would make a copy of the inputs far larger than what the taps read.
  bool is_compact() const {
    const double copied =
        double(z.outputs + z.reach()) * (y.outputs + y.reach()) * (x.outputs + x.reach());
    return copied <= 4096 + 4 * (double(output_count()) * taps() + input_count());
  }

 private:
  Dims shape(Dims sizes, Index depth, Index height, Index width) const {
    if (rank > 2) sizes.push(depth);
    if (rank > 1) sizes.push(height);
    sizes.push(width);
    return sizes;
  }
};

}  // namespace sg
