// Cuts the outputs of a batch of images into the regions that tasks work on.
#pragma once

#include "kernels/geometry.h"

namespace sg {

// The size of equal parts of `count`, none above `most`.
inline Index even_share(Index count, Index most) { return ceil_div(count, ceil_div(count, most)); }

inline Index round_up(Index count, Index unit) { return ceil_div(count, unit) * unit; }

// The same tile of some neighbouring images.
struct Region {
  Index first, images;
  Tile tile;

  Index count() const { return images * tile.count(); }
};

// Some channels of a batch of contiguous images.
template <class T>
struct Channels {
  T* data;
  Index count, image_stride;
};

// A region has whole images, whole slices, whole rows of one, or a part of a row. So its outputs
// are contiguous, and are the first of those of a whole region.
class Tiling {
 public:
  // Regions have up to `area` outputs. Where each word holds `terms` images, they have that many
  // times more.
  Tiling(const Geometry& geometry, Index batch, Index area, Index terms = 1)
      : batch_(batch),
        depth_(geometry.z.outputs),
        height_(geometry.y.outputs),
        width_(geometry.x.outputs) {
    Tile& tile = whole_.tile;
    tile.columns = even_share(width_, area);
    across_ = ceil_div(width_, tile.columns);
    tile.rows = across_ > 1 ? 1 : even_share(height_, area / width_);
    down_ = ceil_div(height_, tile.rows);
    tile.slices = across_ * down_ > 1 ? 1 : even_share(depth_, area / width_ / height_);
    tiles_ = ceil_div(depth_, tile.slices) * down_ * across_;
    // A wide kernel reaches far beyond a small image, and each image in a region needs that room.
    const double reached = double(tile.slices + geometry.z.reach()) *
                           (tile.rows + geometry.y.reach()) * (tile.columns + geometry.x.reach());
    const Index fitting = std::clamp<Index>(Index(4 * area / reached), 1, area / tile.count());
    const Index sets = tiles_ > 1 ? 1 : even_share(ceil_div(batch, terms), fitting);
    whole_.images = std::min(batch, sets * terms);
  }

  const Region& whole() const { return whole_; }
  Index count() const { return ceil_div(batch_, whole_.images) * tiles_; }

  Region operator[](Index index) const {
    if (index == 0) return whole_;
    const Tile& most = whole_.tile;
    const Index first = index / tiles_ * whole_.images, tile = index % tiles_;
    const Index front = tile / across_ / down_ * most.slices,
                top = tile / across_ % down_ * most.rows, left = tile % across_ * most.columns;
    return {first,
            std::min(whole_.images, batch_ - first),
            {front, top, left, std::min(most.slices, depth_ - front),
             std::min(most.rows, height_ - top), std::min(most.columns, width_ - left)}};
  }

 private:
  Index batch_, depth_, height_, width_, across_, down_, tiles_;
  Region whole_{};
};

}  // namespace sg
