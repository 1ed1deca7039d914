// What each instruction set provides for products, and for the convolutions and attention that are
// built on them. As in `table.h`, these are serial loops over plain pointers.
#pragma once

#include "simd/table.h"

namespace sg {

// Memory that will be read next. It may be empty.
template <class T>
struct Upcoming {
  Matrix<T> matrix;
  Index rows, columns;
};

// c = a @ b + bias, for a (m, k), b (k, n) and an optional row of bias. `b` is stored as S.
template <class T, class S = T>
struct Product {
  enum Update { kReplace, kAdd, kSubtract };

  Index m, n, k;
  Matrix<T> a;
  Matrix<S> b;
  const T* bias;
  Rows<T> c;
  Update update = kReplace;  // The other two take no bias, and no thin product has them.
  Upcoming<S> next = {};     // the `b` of the product after this one
};

constexpr Index kThin = 4;  // the most rows for which packing the other operand does not pay

// Room for the packed copies that a product makes of its operands.
constexpr Index kProductScratchBytes = 384 * 1024;

// A right operand as the register tile reads it: in panels that are as wide as the tile, and that
// hold whole vectors. Row k of panel p starts at data[p * step + k * pitch].
template <class T>
struct Panels {
  const T* data;
  Index pitch, step;
};

// A matrix whose element (i, j) is data[row_offsets[i] + column_offsets[j]].
template <class T>
struct Gathered {
  const T* data;
  const Index *row_offsets, *column_offsets;
  Index rows, columns;
};

// The same, to be written.
template <class T>
struct Scattered {
  T* data;
  const Index *row_offsets, *column_offsets;
};

// A run of `count` positions in each of some channels. A copy with the channels last has each
// position at its place, with `room` for that many channels.
struct ChannelRun {
  Index channels, room, channel_stride, count;
  const Index* places;
};

// Tap t of output i comes from the place corners[i] + offsets[t] of a plane. `firsts` has the place
// of each output's first tap that is not in the padding.
struct TapPlaces {
  const std::int32_t* corners;
  const Index* offsets;
  const std::int32_t* firsts;
};

template <class T>
struct Head {
  Index queries, keys, depth, width;
  Matrix<T> q, k, v;
  Matrix<std::uint8_t> mask;  // these two may be null
  Matrix<T> offsets;
  bool causal;
  Index lead;  // with `causal`, query i sees the keys up to i + lead
  T scale;
  const Dropout* dropout;
  Index first_score;  // among those of all heads, for the dropout
};

// Attention holds the scores of at most this many queries at a time.
constexpr Index kQueryBlock = 48;

// What reads the right operand of a product, where that is stored as S.
template <class T, class S>
struct Readers {
  void (*product)(const Product<T, S>&, T* scratch);
  void (*thin_product)(const Product<T, S>&);
  void (*copy)(Matrix<S> from, Index rows, Index columns, Rows<T> to);
};

// Each is described where it is defined, in the header that the comments name.
template <class T>
struct Products {
  // terms.h
  Index terms;
  void (*pair_rows)(Matrix<T> x, Index rows, Index columns, Rows<T> out);
  void (*pair_neighbours)(T* x, Index count);

  // product.h, thin_product.h
  Index lanes, tile_rows, tile_columns, block_columns;
  Readers<T, T> plain;
  Readers<float, Bf16> bf16;
  Readers<float, F16> f16;
  Index (*packed_size)(Index depth, Index width);
  Panels<T> (*pack)(Matrix<T> b, Index depth, Index width, T* out);
  void (*packed_product)(Matrix<T> a, Index rows, Index depth, Panels<T> b, Index width,
                         Matrix<T> start, Rows<T> c, const Upcoming<T>& next);
  void (*gathered_product)(const Gathered<T>& a, Panels<T> b, Index width, Matrix<T> start,
                           Rows<T> c, const Upcoming<T>& next);

  // channels.h
  void (*to_channels_last)(const ChannelRun&, const T* from, T* to);
  void (*to_channels_first)(const ChannelRun&, const T* from, T* to);

  // depthwise.h
  void (*depthwise)(const Gathered<T>& x, const T* factors, const T* start, Index step, T* out,
                    Index first_row);
  void (*depthwise_extreme)(const Gathered<T>& x, const TapPlaces&, bool largest, T* best,
                            T* places);

  // winograd.h
  using Transform = bool (*)(const Gathered<T>& from, const Scattered<T>& to, Index width);
  Transform winograd_inputs, winograd_filters, winograd_outputs;
  Transform winograd_output_gradients, winograd_filter_gradients;

  // attention.h
  Index (*attention_scratch)(const Head<T>&);
  void (*attention)(const Head<T>&, Index begin, Index end, Rows<T> out, T* scratch);
  void (*attention_backward)(const Head<T>&, Matrix<T> grad, Rows<T> of_q, Rows<T> of_k,
                             Rows<T> of_v, T* scratch);
};

}  // namespace sg
