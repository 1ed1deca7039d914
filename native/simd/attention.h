// One head of attention, a block of queries at a time. Only that block's scores ever exist: the
// backward pass works them out again. A causal block stops at the last key that it may see.
#pragma once

#include "simd/dropout.h"
#include "simd/product.h"
#include "simd/softmax.h"

namespace sg::SG_ISA {

template <class T>
class Attention {
 public:
  static Index scratch_size(const Head<T>& h) {
    const Index keys = padded(h.keys), features = padded(h.depth) + padded(h.width);
    return 2 * keys * features + kQueryBlock * (2 * keys + features);
  }

  // The queries from `begin` to `end`.
  static void forward(const Head<T>& h, Index begin, Index end, Rows<T> out, T* scratch) {
    const Index keys = visible(h, end);
    const Panels keys_across = packed(h.k.transposed(), h.depth, keys, scratch);
    const Panels values = packed(h.v, keys, h.width, scratch);
    const Rows<T> weights{scratch, padded(keys)};

    for (Index i = begin; i < end; i += block(h)) {
      const Index rows = smaller(block(h), end - i), seen = visible(h, i + rows);
      probabilities(h, i, rows, keys_across, weights);
      for (Index r = 0; r < rows; ++r) drop(h, i + r, weights.from(r, 0).data, seen);
      G::multiply(read(weights), rows, seen, values, h.width, {}, out.from(i, 0));
    }
  }

  static void backward(const Head<T>& h, Matrix<T> grad, Rows<T> of_q, Rows<T> of_k, Rows<T> of_v,
                       T* scratch) {
    const Panels keys_across = packed(h.k.transposed(), h.depth, h.keys, scratch);
    const Panels values_across = packed(h.v.transposed(), h.width, h.keys, scratch);
    const Panels keys = packed(h.k, h.keys, h.depth, scratch);
    const Index pitch = padded(h.keys);
    const Rows<T> weights{scratch, pitch}, slopes{scratch + kQueryBlock * pitch, pitch};
    const T zero = 0;
    copy<T>({&zero, 0, 0}, h.keys, h.depth, of_k);
    copy<T>({&zero, 0, 0}, h.keys, h.width, of_v);

    for (Index i = 0; i < h.queries; i += block(h)) {
      const Index rows = smaller(block(h), h.queries - i), seen = visible(h, i + rows);
      probabilities(h, i, rows, keys_across, weights);
      G::multiply(grad.from(i, 0), rows, h.width, values_across, seen, {}, slopes);
      for (Index r = 0; r < rows; ++r) {
        T *const weight = weights.from(r, 0).data, *const slope = slopes.from(r, 0).data;
        const Index own = visible(h, i + r + 1);
        drop(h, i + r, slope, own);
        Softmax<T>::probabilities_backward(slope, weight, slope, own);
        finish(slope, own, seen, h.scale, 0);
        drop(h, i + r, weight, own);
      }

      T* room = scratch + 2 * kQueryBlock * pitch;
      const Panels queries = packed(h.q.from(i, 0), rows, h.depth, room);
      const Panels grads = packed(grad.from(i, 0), rows, h.width, room);
      G::multiply(read(slopes), rows, seen, keys, h.depth, {}, of_q.from(i, 0));
      G::multiply(read(slopes).transposed(), seen, rows, queries, h.depth, read(of_k), of_k);
      G::multiply(read(weights).transposed(), seen, rows, grads, h.width, read(of_v), of_v);
    }
  }

 private:
  using G = Gemm<T>;
  using Panels = typename G::Panels;
  static constexpr T kHidden = -Math<T>::kInfinity;

  static Index padded(Index n) { return (n + G::kColumns - 1) / G::kColumns * G::kColumns; }
  static Index in_vectors(Index n) { return (n + kLanes<T> - 1) / kLanes<T> * kLanes<T>; }
  static Matrix<T> read(Rows<T> rows) { return {rows.data, rows.stride, 1}; }
  // Short blocks waste less above the diagonal, and long ones less on the keys' gradients.
  static Index block(const Head<T>& h) { return h.causal && h.keys < 192 ? 24 : kQueryBlock; }
  // How many keys the queries before `end` may see.
  static Index visible(const Head<T>& h, Index end) {
    return h.causal ? smaller(end, h.keys) : h.keys;
  }

  static Panels packed(Matrix<T> b, Index depth, Index width, T*& scratch) {
    T* const panels = scratch;
    G::pack(b, depth, width, panels);
    scratch += depth * padded(width);
    return {panels, depth};
  }

  static void drop(const Head<T>& h, Index query, T* row, Index count) {
    if (h.dropout) dropout<T>(*h.dropout, h.first_score + query * h.keys, row, row, count);
  }

  // Scales a row's first `own` elements and fills the rest, in whole vectors: rows are padded.
  static SG_INLINE void finish(T* row, Index own, Index count, T scale, T fill) {
    Index j = 0;
    for (; j + kLanes<T> <= own; j += kLanes<T>) store<T>(row + j, load(row + j) * scale);
    for (; j < count; j += kLanes<T>) {
      store<T>(row + j, first_lanes<T>(own - j) ? load(row + j) * scale : splat(fill));
    }
  }

  static void probabilities(const Head<T>& h, Index first, Index rows, Panels keys, Rows<T> out) {
    const Index seen = visible(h, first + rows);
    G::multiply(h.q.from(first, 0), rows, h.depth, keys, in_vectors(seen), {}, out);
    // Each stage takes all the rows: a short row's stages would otherwise wait on each other.
    T tops[kQueryBlock], totals[kQueryBlock];
    Index lengths[kQueryBlock];  // in whole vectors; 0 for a query that sees nothing
    for (Index r = 0; r < rows; ++r) {
      T* const row = out.from(r, 0).data;
      const Index own = visible(h, first + r + 1);
      finish(row, own, own, h.scale, kHidden);
      lengths[r] = apply_mask(h, first + r, row, own) ? in_vectors(own) : 0;
      tops[r] = Softmax<T>::top_of(row, lengths[r]);
    }
    for (Index r = 0; r < rows; ++r) {
      T* const row = out.from(r, 0).data;
      totals[r] = Softmax<T>::exponentials(row, lengths[r], tops[r], row);
    }
    for (Index r = 0; r < rows; ++r)
      finish(out.from(r, 0).data, lengths[r], seen, 1 / totals[r], 0);
  }

  // Gives whether the query sees any key.
  static SG_INLINE bool apply_mask(const Head<T>& h, Index query, T* __restrict row, Index count) {
    int sees = !h.mask.data && !h.offsets.data;
    if (h.mask.data) {
      const Matrix<std::uint8_t> mask = h.mask.from(query, 0);
      for (Index j = 0; j < count; ++j) {
        const int attends = mask.data[j * mask.column_stride];
        row[j] += attends ? 0 : kHidden;
        sees |= attends;
      }
    } else if (h.offsets.data) {
      const Matrix<T> offsets = h.offsets.from(query, 0);
      for (Index j = 0; j < count; ++j) {
        const T offset = offsets.data[j * offsets.column_stride];
        row[j] += offset;
        sees |= offset != kHidden;
      }
    }
    return sees;
  }
};

}  // namespace sg::SG_ISA
