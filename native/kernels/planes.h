// What convolution and pooling share: the geometry of a window, and a copy of the input in which
// every tap of it reads contiguous memory.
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

// A window along one axis is one of height 1.
struct Geometry {
  Sweep y, x;
  int rank = 2;

  Geometry(const Sweep& y, const Sweep& x) : y(y), x(x) {}
  explicit Geometry(const Window& window) : rank(window.empty() ? 0 : int(window[0].size())) {
    require(window.size() == 6 && (rank == 1 || rank == 2), "bad window");
    for (const Sizes& field : window) {
      require(int(field.size()) == rank, "bad window");
      for (Index n : field) require(n >= (&field != &window[4]) && n < 1ll << 31, "bad window");
    }
    for (int i = 0; i < rank; ++i) {
      Sweep& sweep = i == rank - 1 ? x : y;
      sweep = {window[0][i], window[1][i], window[3][i], Sizes(window[2][i])};
      for (Index n = 0; n < sweep.taps(); ++n) sweep.offsets[n] = n * window[5][i] - window[4][i];
    }
  }

  Index taps() const { return y.taps() * x.taps(); }
  Index input_area() const { return y.inputs * x.inputs; }
  Index output_area() const { return y.outputs * x.outputs; }
  Dims inputs(Index first, Index second) const { return shape(first, second, y.inputs, x.inputs); }
  Dims outputs(Index first, Index second) const {
    return shape(first, second, y.outputs, x.outputs);
  }
  Dims kernel(Index first, Index second) const { return shape(first, second, y.taps(), x.taps()); }

  // A huge dilation would make `Planes` far larger than what the taps read.
  bool is_compact() const {
    const double area = double(y.outputs + y.reach()) * (x.outputs + x.reach());
    return area <= 4096 + 4 * (double(output_area()) * taps() + input_area());
  }

 private:
  Dims shape(Index first, Index second, Index height, Index width) const {
    return rank == 1 ? Dims{first, second, width} : Dims{first, second, height, width};
  }
};

// A rectangle of outputs.
struct Tile {
  Index top, left, rows, columns;
};

// The inputs under a tile, padded, and dealt out by their position within a stride: a plane for
// each phase that some tap reads. Tap t of output (i, j) is then at offsets[t] + i * pitch + j.
template <class T>
class Planes {
 public:
  static constexpr Index kSlack = 128;  // after the last, for loops that read whole vectors

  // For tiles of up to this size.
  Planes(const Geometry& geometry, Index channels, Index rows, Index columns)
      : y_(geometry.y, rows), x_(geometry.x, columns) {
    // An odd number of cache lines, so that the channels do not all fall in the same cache sets.
    constexpr Index kLine = kAlignment / sizeof(T);
    const Index plane = y_.length * pitch(), across = Index(x_.phases.size());
    channel_size_ = (ceil_div(plane * across * Index(y_.phases.size()), kLine) | 1) * kLine;
    offsets_.reserve(channels * geometry.taps());
    for (Index channel = 0; channel < channels; ++channel) {
      for (auto [row_phase, row] : y_.taps) {
        for (auto [phase, column] : x_.taps) {
          offsets_.push_back(channel * channel_size_ + (row_phase * across + phase) * plane +
                             row * pitch() + column);
        }
      }
    }
  }

  Index pitch() const { return x_.length; }
  Index channel_size() const { return channel_size_; }
  Index size(Index channels) const { return channels * channel_size_ + kSlack; }
  const Index* offsets() const { return offsets_.data(); }  // by channel, and then by tap

  void fill(const T* image, Index channels, const Tile& tile, T padding, T* out) const {
    const Sweep &y = y_.sweep, &x = x_.sweep;
    const Loops<T>& table = loops<T>();
    bool is_padded = false;
    const auto each_plane = [&](const auto& visit) {
      T* plane = out;
      for (Index row_phase : y_.phases) {
        const Span rows = y_.inside(row_phase, tile.top);
        for (Index phase : x_.phases) {
          visit(plane, rows, x_.inside(phase, tile.left));
          plane += y_.length * pitch();
        }
      }
    };
    each_plane([&](T*, Span rows, Span columns) {
      is_padded |= rows.count < y_.length || columns.count < x_.length;
    });
    if (is_padded) table.copy({&padding, 0, 0}, 1, channels * channel_size_, {out, 0});
    each_plane([&](T* plane, Span rows, Span columns) {
      for (Index c = 0; rows.count && columns.count && c < channels; ++c) {
        const T* const from = image + (c * y.inputs + rows.input) * x.inputs + columns.input;
        table.copy({from, y.stride * x.inputs, x.stride}, rows.count, columns.count,
                   {plane + c * channel_size_ + rows.first * pitch() + columns.first, pitch()});
      }
    });
  }

 private:
  // The part of a plane's axis that is not padding, and the input that it starts at.
  struct Span {
    Index first, count, input;
  };

  struct Axis {
    const Sweep& sweep;
    Index length;
    Sizes phases;
    std::vector<std::pair<Index, Index>> taps;  // a position among the phases, and a shift

    Axis(const Sweep& sweep, Index outputs) : sweep(sweep), length(outputs + sweep.reach()) {
      for (Index offset : sweep.offsets) {
        const Index distance = offset - sweep.lowest();
        auto phase = std::find(phases.begin(), phases.end(), distance % sweep.stride);
        if (phase == phases.end()) phase = phases.insert(phase, distance % sweep.stride);
        taps.emplace_back(phase - phases.begin(), distance / sweep.stride);
      }
    }

    Span inside(Index phase, Index output) const {
      const Index start = output * sweep.stride + sweep.lowest() + phase;
      const auto reaching = [&](Index input) {
        return std::min(length, ceil_div(std::max<Index>(input - start, 0), sweep.stride));
      };
      return {reaching(0), reaching(sweep.inputs) - reaching(0),
              start + reaching(0) * sweep.stride};
    }
  };

  Axis y_, x_;
  Index channel_size_;
  Sizes offsets_;
};

}  // namespace sg
