// A copy of a region of images with the channels last, through which convolutions read and write.
#pragma once

#include <array>

#include "kernels/tiling.h"
#include "simd/product_table.h"

namespace sg {

// Each output of the geometry is a cell here. What the cells' taps reach is dealt out by its phase,
// which is its position within a stride, so that neighbouring cells are neighbours whatever the
// stride: tap t of cell i is at cells()[i] + taps()[t]. Each position has `pitch` elements.
template <class T>
class Patch {
 public:
  Patch(const Geometry& geometry, const Region& whole, Index pitch)
      : axes_{Axis(geometry.z, whole.tile.slices), Axis(geometry.y, whole.tile.rows),
              Axis(geometry.x, whole.tile.columns)},
        area_(geometry.input_count()),
        pitch_(pitch) {
    Index size = pitch;
    for (int i = 2; i >= 0; --i) size *= axes_[i].lay_out_cells(size);
    image_size_ = size;
    size = phase_size_ = size * whole.images;
    for (int i = 2; i >= 0; --i) size *= axes_[i].lay_out_phases(size);
    size_ = size;

    const auto& [z, y, x] = axes_;
    taps_.reserve(geometry.taps());
    for (Index k : z.sweep.offsets) {
      for (Index i : y.sweep.offsets) {
        for (Index j : x.sweep.offsets)
          taps_.push_back(z.place(k - z.first) + y.place(i - y.first) + x.place(j - x.first));
      }
    }
    cells_.resize(whole.count());
    Index* cell = cells_.data();
    for (Index layer = 0; layer < whole.images * whole.tile.slices; ++layer) {
      const Index start =
          layer / whole.tile.slices * image_size_ + layer % whole.tile.slices * z.cell_step;
      for (Index i = 0; i < whole.tile.rows; ++i) {
        for (Index j = 0; j < whole.tile.columns; ++j)
          *cell++ = start + i * y.cell_step + j * pitch;
      }
    }
  }

  // Room for the vectors of this many channels. An odd number of cache lines keeps the positions
  // from all falling in the same cache sets.
  static Index pitch_for(Index channels, Index lanes) {
    constexpr Index kLine = kAlignment / sizeof(T);
    const Index pitch = round_up(channels, lanes);
    return pitch % (4 * kLine) ? pitch : pitch + kLine;
  }

  Index pitch() const { return pitch_; }
  Index size() const { return size_; }
  Index phase_size() const { return phase_size_; }
  const Sizes& cells() const { return cells_; }
  const Sizes& taps() const { return taps_; }

  // What lies outside the images is `padding`. So is all that is not copied, if it `clears`.
  void fill(Channels<const T> images, const Region& region, T* patch, bool clears = false,
            T padding = 0) const {
    const auto& [z, y, x] = axes_;
    const Tile& tile = region.tile;
    if (clears || z.is_padded(tile.front) || y.is_padded(tile.top) || x.is_padded(tile.left))
      loops<T>().copy({&padding, 0, 0}, 1, size_, {patch, 0});
    each_run(images.count, region, true, [&](const ChannelRun& run, Index image, Index start) {
      table_.to_channels_last(run,
                              images.data + (region.first + image) * images.image_stride + start,
                              patch + image * image_size_);
    });
  }

  // The reverse. finish(first element, count) follows each run of positions.
  template <class Finish>
  void drain(const T* patch, const Region& region, Channels<T> images, const Finish& finish) const {
    each_run(images.count, region, false, [&](const ChannelRun& run, Index image, Index start) {
      T* const to = images.data + (region.first + image) * images.image_stride + start;
      table_.to_channels_first(run, patch + image * image_size_, to);
      finish(to, run.count);
    });
  }

  // For `bf16`: each word then holds one element from each of two neighbouring images.
  void pair_images(const Products<T>& table, const Region& region, T* patch) const {
    for (T* phase = patch; phase < patch + size_; phase += phase_size_)
      table.pair_rows({phase, image_size_, 1}, region.images, image_size_, {phase, image_size_});
  }

 private:
  // Positions are counted from `first`, the lowest input that cell 0 reaches.
  struct Axis {
    const Sweep& sweep;
    Index first, length;  // the second is in cells, with those that only taps reach
    Sizes phases;         // those that some tap has. All the others share the place after them.
    Index cell_step = 0, phase_step = 0;

    Axis(const Sweep& sweep, Index cells) : sweep(sweep) {
      const auto [lowest, highest] = std::ranges::minmax(sweep.offsets);
      // The taps of a transposed convolution write within one stride. Its cells start at 0, so
      // that they also cover the positions before the first tap.
      first = lowest > 0 && highest < sweep.stride ? 0 : lowest;
      length = cells + (highest - first) / sweep.stride;
      for (Index offset : sweep.offsets) {
        const Index phase = (offset - first) % sweep.stride;
        if (!is_tapped(phase)) phases.push_back(phase);
      }
    }

    Index lay_out_cells(Index step) {
      cell_step = step;
      return length;
    }
    Index lay_out_phases(Index step) {
      phase_step = step;
      return std::min<Index>(phases.size() + 1, sweep.stride);
    }

    bool is_tapped(Index phase) const { return std::ranges::find(phases, phase) != phases.end(); }
    Index place(Index position) const {
      if (sweep.stride == 1) return position * cell_step;
      const Index phase = std::ranges::find(phases, position % sweep.stride) - phases.begin();
      return phase * phase_step + position / sweep.stride * cell_step;
    }

    Index origin(Index cell) const { return cell * sweep.stride + first; }
    // The inputs under a tile that starts at this cell.
    Index begin(Index cell) const { return std::clamp<Index>(origin(cell), 0, sweep.inputs); }
    Index end(Index cell) const { return begin(cell + length); }
    bool is_padded(Index cell) const { return end(cell) - begin(cell) < length * sweep.stride; }
  };

  // Calls copy(run, image, start) on runs that are contiguous in an image, and as long as can be.
  template <class Copy>
  void each_run(Index channels, const Region& region, bool only_tapped, const Copy& copy) const {
    const auto& [z, y, x] = axes_;
    const Tile& tile = region.tile;
    const Index left = x.begin(tile.left), width = x.end(tile.left) - left;
    const Index top = y.begin(tile.top), bottom = y.end(tile.top);
    const Index front = z.begin(tile.front), back = z.end(tile.front);
    const Index most =
        std::min((back - front) * (bottom - top) * width, std::max(width, kLongestRun));
    Scratch scratch;
    Index *const columns = scratch.take<Index>(width), *const places = scratch.take<Index>(most);
    for (Index j = 0, stride = x.sweep.stride; j < width; ++j)
      columns[j] =
          j < stride ? x.place(left + j - x.origin(tile.left)) : columns[j - stride] + pitch_;

    Index start = 0, count = 0;
    const auto flush = [&] {
      for (Index image = 0; count && image < region.images; ++image)
        copy(ChannelRun{channels, pitch_, area_, count, places}, image, start);
      count = 0;
    };
    for (Index k = front; k < back; ++k) {
      const Index slice = z.place(k - z.origin(tile.front));
      for (Index i = top; i < bottom; ++i) {
        const Index row = i - y.origin(tile.top),
                    at = (k * y.sweep.inputs + i) * x.sweep.inputs + left;
        if (only_tapped && y.sweep.stride > 1 && !y.is_tapped(row % y.sweep.stride)) continue;
        if (at != start + count || count + width > most) flush();
        if (count == 0) start = at;
        const Index place = slice + y.place(row);
        for (Index j = 0; j < width; ++j) places[count + j] = place + columns[j];
        count += width;
      }
    }
    flush();
  }

  static constexpr Index kLongestRun = 8192;

  const Products<T>& table_ = products<T>();
  std::array<Axis, 3> axes_;
  Index area_, pitch_, image_size_, phase_size_, size_;
  Sizes cells_, taps_;
};

// The same for filters: tap t of input c goes to the row `order[t] * per_chunk + c`, and each row
// has the weights of some outputs.
template <class T>
class FilterPatch {
 public:
  FilterPatch(const Sizes& order, Index per_chunk, Index pitch)
      : taps_(Index(order.size())),
        per_chunk_(per_chunk),
        pitch_(pitch),
        places_(per_chunk * taps_) {
    for (Index c = 0; c < per_chunk; ++c) {
      for (Index t = 0; t < taps_; ++t) places_[c * taps_ + t] = (order[t] * per_chunk + c) * pitch;
    }
  }

  Index size() const { return taps_ * per_chunk_ * pitch_; }

  // Element (c, output) of `filters` is the first tap of that filter. Missing inputs are zero.
  void fill(Matrix<T> filters, Index inputs, Index outputs, T* patch) const {
    if (inputs < per_chunk_) std::fill_n(patch, size(), T(0));
    const Index together = filters.row_stride == taps_ ? inputs : 1;
    for (Index c = 0; c < inputs; c += together) {
      table_.to_channels_last(
          {outputs, pitch_, filters.column_stride, together * taps_, &places_[c * taps_]},
          filters.from(c, 0).data, patch);
    }
  }

  // `filters` has a row for each output.
  void drain(const T* patch, Index inputs, Index outputs, Rows<T> filters) const {
    table_.to_channels_first({outputs, pitch_, filters.stride, inputs * taps_, places_.data()},
                             patch, filters.data);
  }

 private:
  const Products<T>& table_ = products<T>();
  Index taps_, per_chunk_, pitch_;
  Sizes places_;
};

}  // namespace sg
