// A copy of an image in which every tap of a window reads contiguous positions.
#pragma once

#include "kernels/geometry.h"

namespace sg {

// The inputs under a tile, padded, and dealt out by their position within a stride: a block of
// planes for each phase that some tap reads. Tap t of output (k, i, j) is then at
// offsets[t] + k * plane_size + i * pitch + j.
template <class T>
class Planes {
 public:
  static constexpr Index kSlack = 128;  // after the last, for loops that read whole vectors

  // For tiles of up to this size.
  Planes(const Geometry& geometry, Index channels, Index slices, Index rows, Index columns)
      : z_(geometry.z, slices, true), y_(geometry.y, rows), x_(geometry.x, columns) {
    // An odd number of cache lines, so that the channels do not all fall in the same cache sets.
    constexpr Index kLine = kAlignment / sizeof(T);
    const Index down = Index(y_.phases.size()), across = Index(x_.phases.size());
    const Index blocks = Index(z_.phases.size()) * down * across;
    channel_size_ = (ceil_div(blocks * block_size(), kLine) | 1) * kLine;
    offsets_.reserve(channels * geometry.taps());
    for (auto [slice_phase, slice] : z_.taps) {
      for (auto [row_phase, row] : y_.taps) {
        for (auto [phase, column] : x_.taps) {
          const Index block = (slice_phase * down + row_phase) * across + phase;
          offsets_.push_back(block * block_size() + slice * plane_size() + row * pitch() + column);
        }
      }
    }
    for (Index i = 0; i < (channels - 1) * geometry.taps(); ++i) {
      offsets_.push_back(offsets_[i] + channel_size_);
    }
  }

  Index pitch() const { return x_.length; }
  Index plane_size() const { return y_.length * pitch(); }
  Index channel_size() const { return channel_size_; }
  Index size(Index channels) const { return channels * channel_size_ + kSlack; }
  const Index* offsets() const { return offsets_.data(); }  // by channel, and then by tap

  void fill(const T* image, Index channels, const Tile& tile, T padding, T* out) const {
    const Sweep &z = z_.sweep, &y = y_.sweep, &x = x_.sweep;
    const Loops<T>& table = loops<T>();
    if (z_.is_padded(tile.front) || y_.is_padded(tile.top) || x_.is_padded(tile.left)) {
      table.copy({&padding, 0, 0}, 1, channels * channel_size_, {out, 0});
    }
    const Index area = y.inputs * x.inputs;
    const auto fill_block = [&](Span slices, Span rows, Span columns, T* to) {
      if (!slices.count || !rows.count || !columns.count) return;
      const T* from = image + slices.input * area + rows.input * x.inputs + columns.input;
      to += slices.first * plane_size() + rows.first * pitch() + columns.first;
      if (z.inputs * y.inputs == 1) {  // one copy takes the row of each channel
        return table.copy({from, area, x.stride}, channels, columns.count, {to, channel_size_});
      }
      for (Index c = 0; c < channels; ++c, from += z.inputs * area, to += channel_size_) {
        for (Index k = 0; k < slices.count; ++k) {
          table.copy({from + k * z.stride * area, y.stride * x.inputs, x.stride}, rows.count,
                     columns.count, {to + k * plane_size(), pitch()});
        }
      }
    };
    for (Phase slice_phase : z_.phases) {
      const Span slices = z_.inside(slice_phase, tile.front);
      for (Phase row_phase : y_.phases) {
        const Span rows = y_.inside(row_phase, tile.top);
        for (Phase phase : x_.phases) {
          fill_block(slices, rows, x_.inside(phase, tile.left), out);
          out += block_size();
        }
      }
    }
  }

 private:
  // The part of a plane's axis that is not padding, and the input that it starts at.
  struct Span {
    Index first, count, input;
  };

  // A position within a stride, and how much of the axis is filled for it.
  struct Phase {
    Index position, length;
  };

  struct Axis {
    const Sweep& sweep;
    Index length;
    std::vector<Phase> phases;
    std::vector<std::pair<Index, Index>> taps;  // a position among the phases, and a shift

    // Only whole planes are trimmed, since some loops run on from one row into the next.
    Axis(const Sweep& sweep, Index outputs, bool is_trimmed = false)
        : sweep(sweep), length(outputs + sweep.reach()) {
      for (Index offset : sweep.offsets) {
        const Index distance = offset - sweep.lowest();
        const Index position = distance % sweep.stride, shift = distance / sweep.stride;
        auto phase = std::ranges::find(phases, position, &Phase::position);
        if (phase == phases.end())
          phase = phases.insert(phase, {position, is_trimmed ? 0 : length});
        phase->length = std::max(phase->length, outputs + shift);
        taps.emplace_back(phase - phases.begin(), shift);
      }
    }

    Span inside(Phase phase, Index output) const {
      const Index start = output * sweep.stride + sweep.lowest() + phase.position;
      const auto reaching = [&](Index input) {
        const Index distance = std::max<Index>(input - start, 0);
        if (distance >= phase.length * sweep.stride) return phase.length;
        // Most cases need no division, which would cost as much as copying a small plane.
        return distance < 2 || sweep.stride < 2 ? distance : ceil_div(distance, sweep.stride);
      };
      return {reaching(0), reaching(sweep.inputs) - reaching(0),
              start + reaching(0) * sweep.stride};
    }

    bool is_padded(Index output) const {
      return std::ranges::any_of(phases,
                                 [&](Phase x) { return inside(x, output).count < x.length; });
    }
  };

  Index block_size() const { return z_.length * plane_size(); }

  Axis z_, y_, x_;
  Index channel_size_;
  Sizes offsets_;
};

}  // namespace sg
