// Shares the heads of attention among the threads.
#include "kernels/kernels.h"
#include "runtime/thread_pool.h"
#include "simd/product_table.h"

namespace sg {
namespace {

struct Problem {
  const Array &q, &k, &v;
  const Optional& mask;
  bool causal;
  double scale;
  std::optional<Dropout> dropout;
  Dims batch = broadcast(q, k, 2);
  Index queries = q.size(-2), keys = k.size(-2);
  double work = double(batch.product()) * queries * keys * (4 + (q.size(-1) + v.size(-1)) / 12.0);

  // `Other` if it is left to the reference: it is empty, or its batch is more than the scores'.
  DType dtype() const {
    require(std::min({q.rank(), k.rank(), v.rank()}) >= 2 && k.size(-1) == q.size(-1) &&
                v.size(-2) == keys,
            "attention: bad shapes");
    const auto within = [&](const Array& x) {
      for (int axis = -x.rank(); axis < -2; ++axis) {
        const int own = batch.rank() + 2 + axis;
        if (own < 0 || (x.size(axis) != 1 && x.size(axis) != batch[own])) return false;
      }
      return true;
    };
    const auto fits = [&](int axis, Index size) {
      return mask->size(axis) == 1 || mask->size(axis) == size;
    };
    require(!mask || (fits(-2, queries) && fits(-1, keys)), "attention: bad shapes");
    if (!q.count() || !k.count() || !v.count() || !within(v) || (mask && !within(*mask)))
      return DType::Other;
    return mask && mask->dtype() != DType::Bool ? common_dtype(q, k, v, mask)
                                                : common_dtype(q, k, v);
  }

  template <class T>
  Head<T> head(Index i) const {
    Head<T> head{queries,
                 keys,
                 q.size(-1),
                 v.size(-1),
                 q.matrix<T>(batch, i),
                 k.matrix<T>(batch, i),
                 v.matrix<T>(batch, i),
                 {},
                 {},
                 causal,
                 T(scale),
                 dropout ? &*dropout : nullptr,
                 i * queries * keys};
    if (mask && mask->dtype() == DType::Bool) head.mask = mask->matrix<std::uint8_t>(batch, i);
    else if (mask) head.offsets = mask->matrix<T>(batch, i);
    return head;
  }

  // Where the heads of `like` lie side by side in its rows, so do the result's: joining them
  // again is then a view.
  Array result(const Array& like, Index rows, Index columns) const {
    const bool is_side_by_side =
        like.rank() > 2 && like.stride(-3) > 0 && like.stride(-3) < like.stride(-2);
    Dims shape = batch;
    shape.push(rows);
    shape.push(columns);
    if (!is_side_by_side) return Array::result(shape, q.dtype());
    std::swap(shape[shape.rank() - 3], shape[shape.rank() - 2]);
    return Array::result(shape, q.dtype()).swapped(-3, -2);
  }

  template <class T>
  Rows<T> rows(const Array& out, Index i) const {
    const Matrix<T> matrix = out.matrix<T>(batch, i);
    return {const_cast<T*>(matrix.data), matrix.row_stride};
  }
};

std::optional<Dropout> dropping(const Optional& key, double p) {
  return key ? std::optional(dropout_of(*key, p)) : std::nullopt;
}

}  // namespace

Result attention(Precision precision, const Array& q, const Array& k, const Array& v,
                 const Optional& mask, const Optional& key, bool causal, double scale, double p) {
  const Problem problem{q, k, v, mask, causal, scale, dropping(key, p)};
  return with_float_type(problem.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Products<T>& table = products<T>(precision);
    const Array out = problem.result(q, problem.queries, v.size(-1));
    // With few heads the queries are shared out too, in whole blocks.
    const Index heads = problem.batch.product(), blocks = ceil_div(problem.queries, kQueryBlock);
    const Index parts = std::min(blocks, ceil_div(4 * thread_count(), heads));
    parallel_for(heads * parts, problem.work, [&](Index task) {
      const Head<T> head = problem.head<T>(task / parts);
      const auto start = [&](Index part) {
        return std::min(head.queries, blocks * part / parts * kQueryBlock);
      };
      table.attention(head, start(task % parts), start(task % parts + 1),
                      problem.rows<T>(out, task / parts),
                      Scratch().take<T>(table.attention_scratch(head)));
    });
    return out;
  });
}

Results attention_backward(Precision precision, const Array& grad, const Array& q, const Array& k,
                           const Array& v, const Optional& mask, const Optional& key, bool causal,
                           double scale, double p) {
  const Problem problem{q, k, v, mask, causal, scale, dropping(key, p)};
  return with_float_type(problem.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Products<T>& table = products<T>(precision);
    Dims shape = problem.batch;
    shape.push(problem.queries);
    shape.push(v.size(-1));
    require(grad.shape() == shape && grad.dtype() == q.dtype(), "attention: bad shapes");
    const Arrays out{problem.result(q, problem.queries, q.size(-1)),
                     problem.result(k, problem.keys, k.size(-1)),
                     problem.result(v, problem.keys, v.size(-1))};
    parallel_for(problem.batch.product(), 2 * problem.work, [&](Index i) {
      const Head<T> head = problem.head<T>(i);
      table.attention_backward(head, grad.matrix<T>(problem.batch, i), problem.rows<T>(out[0], i),
                               problem.rows<T>(out[1], i), problem.rows<T>(out[2], i),
                               Scratch().take<T>(table.attention_scratch(head)));
    });
    return out;
  });
}

}  // namespace sg
