// Copies between images, which have their channels first, and patches, which have them last. In a
// patch the vectors run along the channels, however small the image and whatever the window.
#pragma once

#include "simd/move.h"
#include "simd/product_table.h"

namespace sg::SG_ISA {

// The last vector of channels is filled up with zeros, as far as there is room.
template <class T>
void to_channels_last(const ChannelRun& given, const T* from, T* to) {
  const ChannelRun run = given;
  if (run.room < 4) {
    for (Index c = 0; c < run.room; ++c) {
      for (Index i = 0; i < run.count; ++i)
        to[run.places[i] + c] = c < run.channels ? from[c * run.channel_stride + i] : 0;
    }
    return;
  }
  transpose<T>(
      run.channels, run.count,
      [=](Index c, Index i, Index lanes)
          SG_INLINED { return load(from + c * run.channel_stride + i, lanes); },
      [=](Index i, Index c, Vec<T> v, Index lanes) SG_INLINED {
        store<T>(to + run.places[i] + c, v, lanes == kLanes<T> ? lanes : run.room - c);
      });
}

template <class T>
void to_channels_first(const ChannelRun& given, const T* from, T* to) {
  const ChannelRun run = given;
  // A vector of channels at a time, so that few rows of the image are written at once.
  each_vector<T>(run.channels, [=](Index first, Index count) SG_INLINED {
    transpose<T>(
        run.count, count,
        [=](Index i, Index, Index lanes)
            SG_INLINED { return load(from + run.places[i] + first, lanes); },
        [=](Index c, Index i, Vec<T> v, Index lanes)
            SG_INLINED { store<T>(to + (first + c) * run.channel_stride + i, v, lanes); });
  });
}

}  // namespace sg::SG_ISA
