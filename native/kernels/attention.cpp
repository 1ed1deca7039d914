// Shares the heads of attention among the threads.
#include "kernels/kernels.h"
#include "runtime/thread_pool.h"
#include "simd/product_table.h"

namespace sg {
namespace {

struct Problem {
  const Array &q, &k, &v;
  const Optional& mask;
  bool causal, from_end, grouped;
  double scale;
  std::optional<Dropout> dropout;
  // How many neighbouring heads of queries share one of keys and values.
  Index group = grouped && k.size(-3) > 1 ? q.size(-3) / k.size(-3) : 1;
  Dims batch = broadcast(q, one_head(k), 2), shared_batch = with_shared_heads(batch);
  Index queries = q.size(-2), keys = k.size(-2);
  double work = double(batch.product()) * queries * keys * (4 + (q.size(-1) + v.size(-1)) / 12.0);

  Array one_head(const Array& x) const {
    return group > 1 && x.rank() > 2 ? x.sliced(x.rank() - 3, 0, 1) : x;
  }
  Dims with_shared_heads(Dims shape) const {
    if (group > 1) shape.back() /= group;
    return shape;
  }

  // `Other` if it is left to the reference: it is empty, or its batch is more than the scores'.
  DType dtype() const {
    require(std::min({q.rank(), k.rank(), v.rank()}) >= 2 && k.size(-1) == q.size(-1) &&
                v.size(-2) == keys &&
                (group <= 1 || (group * k.size(-3) == q.size(-3) && v.size(-3) == k.size(-3))),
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
    if (!q.count() || !k.count() || !v.count() || !within(one_head(v)) || (mask && !within(*mask)))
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
                 k.matrix<T>(shared_batch, i / group),
                 v.matrix<T>(shared_batch, i / group),
                 {},
                 {},
                 causal,
                 from_end ? keys - queries : 0,
                 T(scale),
                 dropout ? &*dropout : nullptr,
                 i * queries * keys};
    if (mask && mask->dtype() == DType::Bool) head.mask = mask->matrix<std::uint8_t>(batch, i);
    else if (mask) head.offsets = mask->matrix<T>(batch, i);
    return head;
  }

  Array result(const Array& like, Index rows, Index columns) const {
    return result_for_heads(with_matrix(batch, rows, columns), like);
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

// The positions of a cache that `count` more would fill.
std::pair<Index, Index> span_of(const Array& start, Index count, const Array& cache) {
  require(start.dtype() == DType::I64 && start.count() == 1 && cache.rank() == 4,
          "cache: bad arguments");
  const Index first = *start.data<std::int64_t>();
  require(first >= 0 && first <= cache.size(2) - count, "cache: bad position");
  return {first, first + count};
}

}  // namespace

Array result_for_heads(Dims shape, const Array& like) {
  const bool is_side_by_side =
      like.rank() > 2 && like.stride(-3) > 0 && like.stride(-3) < like.stride(-2);
  if (!is_side_by_side) return Array::result(shape, like.dtype());
  std::swap(shape[shape.rank() - 3], shape[shape.rank() - 2]);
  return Array::result(shape, like.dtype()).swapped(-3, -2);
}

Result attention(Precision precision, const Array& q, const Array& k, const Array& v,
                 const Optional& mask, const Optional& key, bool causal, bool from_end,
                 bool grouped, double scale, double p) {
  const Problem problem{q, k, v, mask, causal, from_end, grouped, scale, dropping(key, p)};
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
                           bool from_end, bool grouped, double scale, double p) {
  const Problem problem{q, k, v, mask, causal, from_end, grouped, scale, dropping(key, p)};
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

Done cache_append(const Array& keys, const Array& values, const Array& k, const Array& v,
                  const Array& start) {
  const auto places = [&](const Array& cache, const Array& x) {
    const Array part = cache.sliced(2, span_of(start, x.size(-2), cache).first, x.size(-2));
    require(part.shape() == x.shape() && part.writable(), "cache: bad shapes");
    return part;
  };
  const Array for_k = places(keys, k), for_v = places(values, v);
  if (common_dtype(keys, values, k, v) == DType::Other || keys.overlaps(k) || values.overlaps(v))
    return std::nullopt;
  copy_into(for_k, k);
  copy_into(for_v, v);
  return true;
}

Result cached_attention(Precision precision, const Array& q, const Array& keys, const Array& values,
                        const Optional& mask, const Array& start, bool causal, bool grouped,
                        double scale) {
  const Index end = span_of(start, q.size(-2), keys).second;
  require(values.rank() == 4 && values.size(2) == keys.size(2), "cache: bad shapes");
  const Optional seen = mask && mask->size(-1) > std::max<Index>(end, 1)
                            ? mask->sliced(mask->rank() - 1, 0, end)
                            : mask;
  return attention(precision, q, keys.sliced(2, 0, end), values.sliced(2, 0, end), seen, {}, causal,
                   true, grouped, scale, 0);
}

}  // namespace sg
