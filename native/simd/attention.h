// One head of attention, a block of queries at a time. Only that block's scores ever exist: the
// backward pass works them out again. A causal block stops at the last key that it may see.
//
// A hidden key has a weight of zero, and zero times an infinity or a NaN is a NaN. So a masked pass
// whose results are not all finite is run again, `guarded`: what is hidden is then left out.
#pragma once

#include "simd/dropout.h"
#include "simd/product.h"
#include "simd/softmax.h"
#include "simd/thin_product.h"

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
    if (is_thin(h)) thin_pass(h, out, scratch);
    else forward_pass(h, begin, end, out, scratch, false);
    if (is_masked(h) && !is_finite(out.from(begin, 0), end - begin, h.width))
      forward_pass(h, begin, end, out, scratch, true);
  }

  static void backward(const Head<T>& h, Matrix<T> grad, Rows<T> of_q, Rows<T> of_k, Rows<T> of_v,
                       T* scratch) {
    backward_pass(h, grad, of_q, of_k, of_v, scratch, false);
    if (is_masked(h) && !(is_finite(of_q, h.queries, h.depth) && is_finite(of_k, h.keys, h.depth) &&
                          is_finite(of_v, h.keys, h.width)))
      backward_pass(h, grad, of_q, of_k, of_v, scratch, true);
  }

 private:
  using G = Gemm<T>;
  static constexpr T kHidden = -Math<T>::kInfinity;

  // The right operand of a product. If it is guarded, its panels hold only its finite elements.
  struct Factor {
    Matrix<T> matrix;
    Panels<T> panels;
    Index width;
    bool is_guarded;
  };

  // A few queries, as in decoding, read the keys and the values where they are, with no packing.
  static bool is_thin(const Head<T>& h) {
    return h.queries <= kThin && h.q.column_stride == 1 && h.k.column_stride == 1 &&
           h.v.column_stride == 1;
  }

  static void thin_pass(const Head<T>& h, Rows<T> out, T* scratch) {
    const Index seen = visible(h, h.queries);
    const Rows<T> weights{scratch, padded(seen)};
    ThinProduct<T>::run({h.queries, seen, h.depth, h.q, h.k.transposed(), nullptr, weights});
    normalise(h, 0, h.queries, weights, false);
    for (Index r = 0; r < h.queries; ++r) drop(h, r, weights.from(r, 0).data, seen);
    ThinProduct<T>::run({h.queries, h.width, seen, read(weights), h.v, nullptr, out});
  }

  static void forward_pass(const Head<T>& h, Index begin, Index end, Rows<T> out, T* scratch,
                           bool guarded) {
    const Index keys = visible(h, end);
    const Panels<T> keys_across = packed(h.k.transposed(), h.depth, keys, scratch).panels;
    const Factor values = packed(h.v, keys, h.width, scratch, guarded);
    const Rows<T> weights{scratch, padded(keys)};

    for (Index i = begin; i < end; i += block(h)) {
      const Index rows = smaller(block(h), end - i), seen = visible(h, i + rows);
      probabilities(h, i, rows, keys_across, weights, guarded);
      for (Index r = 0; r < rows; ++r) drop(h, i + r, weights.from(r, 0).data, seen);
      multiply(read(weights), rows, seen, values, {}, out.from(i, 0));
    }
  }

  static void backward_pass(const Head<T>& h, Matrix<T> grad, Rows<T> of_q, Rows<T> of_k,
                            Rows<T> of_v, T* scratch, bool guarded) {
    const Panels<T> keys_across = packed(h.k.transposed(), h.depth, h.keys, scratch).panels;
    const Panels<T> values_across = packed(h.v.transposed(), h.width, h.keys, scratch).panels;
    const Factor keys = packed(h.k, h.keys, h.depth, scratch, guarded);
    const Index pitch = padded(h.keys);
    const Rows<T> weights{scratch, pitch}, slopes{scratch + kQueryBlock * pitch, pitch};
    const T zero = 0;
    copy<T>({&zero, 0, 0}, h.keys, h.depth, of_k);
    copy<T>({&zero, 0, 0}, h.keys, h.width, of_v);

    for (Index i = 0; i < h.queries; i += block(h)) {
      const Index rows = smaller(block(h), h.queries - i), seen = visible(h, i + rows);
      probabilities(h, i, rows, keys_across, weights, guarded);
      G::multiply(grad.from(i, 0), rows, h.width, values_across, seen, {}, slopes);
      for (Index r = 0; r < rows; ++r) {
        T *const weight = weights.from(r, 0).data, *const slope = slopes.from(r, 0).data;
        const Index own = visible(h, i + r + 1);
        if (guarded) {
          // A query that the loss does not use gives no gradient, whatever it has seen.
          if (is_zero(grad.from(i + r, 0), h.width)) finish(weight, 0, seen, 1, 0);
          clear_unweighted(slope, weight, own);
        }
        drop(h, i + r, slope, own);
        Softmax<T>::probabilities_backward(slope, weight, slope, own);
        if (guarded) clear_unweighted(slope, weight, own);
        finish(slope, own, seen, h.scale, 0);
        drop(h, i + r, weight, own);
      }

      T* room = scratch + 2 * kQueryBlock * pitch;
      const Factor queries = packed(h.q.from(i, 0), rows, h.depth, room, guarded);
      const Factor grads = packed(grad.from(i, 0), rows, h.width, room, guarded);
      multiply(read(slopes), rows, seen, keys, {}, of_q.from(i, 0));
      multiply(read(slopes).transposed(), seen, rows, queries, read(of_k), of_k);
      multiply(read(weights).transposed(), seen, rows, grads, read(of_v), of_v);
    }
  }

  static bool is_masked(const Head<T>& h) { return h.causal || h.mask.data || h.offsets.data; }
  static Index padded(Index n) {
    return (n + Tile<T>::kColumns - 1) / Tile<T>::kColumns * Tile<T>::kColumns;
  }
  static Matrix<T> read(Rows<T> rows) { return {rows.data, rows.stride, 1}; }
  // Short blocks waste less above the diagonal, and long ones less on the keys' gradients.
  static Index block(const Head<T>& h) { return h.causal && h.keys < 192 ? 24 : kQueryBlock; }
  // How many keys the queries before `end` may see.
  static Index visible(const Head<T>& h, Index end) {
    return !h.causal ? h.keys : end + h.lead > 0 ? smaller(end + h.lead, h.keys) : 0;
  }

  static Factor packed(Matrix<T> b, Index depth, Index width, T*& scratch, bool guarded = false) {
    const Panels<T> panels = pack(b, depth, width, scratch);
    const Index size = packed_size<T>(depth, width);
    for (Index i = 0; guarded && i < size; i += kLanes<T>)
      store<T>(scratch + i, finite_terms<T>(load(scratch + i)));
    scratch += size;
    return {b, panels, width, guarded};
  }

  // c = start + a @ b. Where `b` is guarded, a zero of `a` cancels any element of it.
  static void multiply(Matrix<T> a, Index rows, Index depth, const Factor& b, Matrix<T> start,
                       Rows<T> c) {
    G::multiply(a, rows, depth, b.panels, b.width, start, c);
    for (Index k = 0; b.is_guarded && k < depth; ++k) {
      if (is_zero(a.from(0, k).transposed(), rows)) continue;
      for (Index j = 0; j < b.width; ++j) {
        const T left_out = *b.matrix.from(k, j).data;
        for (Index i = 0; !__builtin_isfinite(left_out) && i < rows; ++i) {
          if (const T weight = *a.from(i, k).data; weight != 0)
            *c.from(i, j).data += weight * left_out;
        }
      }
    }
  }

  static bool is_finite(Rows<T> x, Index rows, Index columns) {
    Bits<T> is_spoilt{};
    for (Index i = 0; i < rows; ++i) {
      each_vector<T>(columns, [&](Index j, Index lanes) SG_INLINED {
        is_spoilt |= load(x.from(i, j).data, lanes) * T(0) != T(0);
      });
    }
    return !any<T>(is_spoilt);
  }

  static bool is_zero(Matrix<T> row, Index count) {
    for (Index j = 0; j < count; ++j) {
      if (*row.from(0, j).data != 0) return false;
    }
    return true;
  }

  static void clear_unweighted(T* row, const T* weights, Index count) {
    for (Index j = 0; j < count; ++j) row[j] = weights[j] == 0 ? 0 : row[j];
  }

  // Puts `fill` at the keys that the mask hides from this query.
  static void hide(const Head<T>& h, Index query, T* row, Index count, T fill) {
    for (Index j = 0; j < count; ++j) {
      if (h.mask.data ? !*h.mask.from(query, j).data
                      : h.offsets.data && *h.offsets.from(query, j).data == kHidden) {
        row[j] = fill;
      }
    }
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

  static void probabilities(const Head<T>& h, Index first, Index rows, Panels<T> keys, Rows<T> out,
                            bool guarded) {
    const Index seen = visible(h, first + rows);
    G::multiply(h.q.from(first, 0), rows, h.depth, keys, in_vectors<T>(seen), {}, out);
    normalise(h, first, rows, out, guarded);
  }

  // Turns the products of these queries with the keys into their weights.
  static void normalise(const Head<T>& h, Index first, Index rows, Rows<T> out, bool guarded) {
    const Index seen = visible(h, first + rows);
    // Each stage takes all the rows: a short row's stages would otherwise wait on each other.
    T tops[kQueryBlock], totals[kQueryBlock];
    Index lengths[kQueryBlock];  // in whole vectors; 0 for a query that sees nothing
    for (Index r = 0; r < rows; ++r) {
      T* const row = out.from(r, 0).data;
      const Index own = visible(h, first + r + 1);
      finish(row, own, own, h.scale, kHidden);
      lengths[r] = apply_mask(h, first + r, row, own) ? in_vectors<T>(own) : 0;
      if (guarded) hide(h, first + r, row, own, kHidden);
      tops[r] = Softmax<T>::top_of(row, lengths[r]);
    }
    for (Index r = 0; r < rows; ++r) {
      T* const row = out.from(r, 0).data;
      totals[r] = Softmax<T>::exponentials(row, lengths[r], tops[r], row);
    }
    for (Index r = 0; r < rows; ++r)
      finish(out.from(r, 0).data, lengths[r], seen, 1 / totals[r], 0);
    for (Index r = 0; guarded && r < rows; ++r) {  // a NaN in a row has spread to its hidden keys
      const Index own = visible(h, first + r + 1);
      finish(out.from(r, 0).data, own, seen, 1, 0);
      hide(h, first + r, out.from(r, 0).data, own, 0);
    }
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
