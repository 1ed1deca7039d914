// Matrix products of arrays: their shapes, batches and epilogues.
#include <cmath>

#include "kernels/products.h"

namespace sg {
namespace {

// An array as a matrix: all its axes but the last count as rows.
Array as_rows(const Array& x) {
  if (x.rank() == 2) return x;
  return contiguous(x).reshaped({x.shape().product(0, x.rank() - 1), x.size(-1)});
}

Array result_with_columns(const Array& x, Index columns) {
  Dims shape = x.shape();
  shape.back() = columns;
  return Array::result(shape, x.dtype());
}

// Calls body(S{}), where S is how an array that is read as T is stored.
template <class T, class Body>
void with_stored_type(const Array& x, const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (x.is_narrow()) return x.is_f16() ? body(F16{}) : body(Bf16{});
  }
  body(T{});
}

// out = x (..., k) @ weight.T (k, n) + bias
template <class T>
void rows_times(Precision precision, const Array& x, const Array& weight, const Optional& bias,
                const Array& out, const std::function<void(const Block&)>& finish = {}) {
  const Array a = as_rows(x);
  const Optional offsets = contiguous(bias);
  with_stored_type<T>(weight, [&]<class S>(S) {
    const Product<T, S> p{a.size(0),
                          out.size(-1),
                          a.size(1),
                          a.matrix<T>(),
                          weight.matrix<S>().transposed(),
                          offsets ? offsets->data<T>() : nullptr,
                          {out.data<T>(), out.size(-1)}};
    multiply<T, S>(products<T>(precision), 1, [&](Index) { return p; }, finish);
  });
}

DType check_linear(const Array& x, const Array& weight, const Optional& bias) {
  require(x.rank() >= 1 && weight.rank() == 2 && x.size(-1) == weight.size(1) &&
              (!bias || bias->shape() == Dims{weight.size(0)}),
          "linear: bad shapes");
  return weight.is_narrow() && x.dtype() == DType::F32 ? common_dtype(x, bias)
                                                       : common_dtype(x, weight, bias);
}

}  // namespace

Result matmul(Precision precision, const Array& a, const Array& b) {
  if (b.rank() == 2) return linear(precision, a, b.swapped(0, 1), std::nullopt);
  if (a.rank() == 1 && b.rank() > 2) return std::nullopt;
  if (b.rank() == 1) {  // a column, whose axis the result does not keep
    const Result column =
        linear(precision, a, contiguous(b).reshaped({1, b.size(0)}), std::nullopt);
    return column ? Result(column->reshaped({a.shape().data(), a.rank() - 1})) : std::nullopt;
  }
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2), "matmul: bad shapes");
  return with_float_type(common_dtype(a, b), [&](auto zero) {
    using T = decltype(zero);
    const Index m = a.size(-2), n = b.size(-1), k = a.size(-1);
    const Dims batch = broadcast(a, b, 2);
    Dims shape = batch;
    shape.push(m);
    shape.push(n);
    const Array out = Array::result(shape, a.dtype());
    const auto locate = [&](Index i) {
      return Product<T>{m,
                        n,
                        k,
                        a.matrix<T>(batch, i),
                        b.matrix<T>(batch, i),
                        nullptr,
                        {out.data<T>() + i * m * n, n}};
    };
    multiply<T>(products<T>(precision), batch.product(), locate);
    return out;
  });
}

Result weighted_sum(Precision precision, const Array& weights, const Array& rows) {
  const Result out = matmul(precision, weights, rows);
  if (!out) return out;
  // Only a NaN can have come from a weight of zero, and it shows in the total.
  const Array total = Array::empty({}, out->dtype());
  sum_parts(out->reshaped({out->count(), 1}), total);
  const bool has_nan =
      *with_float_type(total.dtype(), [&]<class T>(T) { return std::isnan(*total.data<T>()); });
  return has_nan ? std::nullopt : out;
}

Result outer(const Array& a, const Array& b) {
  require(a.rank() == 1 && b.rank() == 1, "outer: bad shapes");
  if (a.count() * b.count() > kSmall) return std::nullopt;
  return with_float_type(common_dtype(a, b), [&]<class T>(T) {
    const Array out = Array::result({a.count(), b.count()}, a.dtype());
    T* to = out.data<T>();
    for (Index i = 0; i < a.count(); ++i) {
      for (Index j = 0; j < b.count(); ++j)
        *to++ = a.data<T>()[i * a.stride(0)] * b.data<T>()[j * b.stride(0)];
    }
    return out;
  });
}

Result linear(Precision precision, const Array& x, const Array& weight, const Optional& bias) {
  return with_float_type(check_linear(x, weight, bias), [&](auto zero) {
    const Array out = result_with_columns(x, weight.size(0));
    rows_times<decltype(zero)>(precision, x, weight, bias, out);
    return out;
  });
}

Result widen(const Array& x) {
  if (!x.is_narrow() || !x.contiguous()) return std::nullopt;
  const Array out = Array::result(x.shape(), DType::F32);
  with_stored_type<float>(x, [&]<class S>(S) {
    const auto copy = readers<S>(products<float>(Precision::kFull)).copy;
    parallel_ranges(x.count(), 1, [&](Index begin, Index end) {
      copy({x.data<S>() + begin, 0, 1}, 1, end - begin, {out.data<float>() + begin, 0});
    });
  });
  return out;
}

Result linear_weight_backward(Precision precision, const Array& grad, const Array& x) {
  require(grad.rank() >= 1 && x.rank() >= 1, "linear_weight_backward: bad shapes");
  const Array left = as_rows(grad), right = as_rows(x);
  const Index m = left.size(1), n = right.size(1), k = left.size(0);
  require(k == right.size(0), "linear_weight_backward: bad shapes");
  // Many rows and a small result: parts of the rows are summed apart, each where its neighbours
  // left it. The sizes alone decide how many.
  constexpr Index kMaxParts = 16, kFewestRows = 192, kEnoughOutputs = 1 << 17;
  Index parts = k < 2 * kFewestRows || 2 * std::min(m, n) > k ? 1 : 2;
  while (parts > 1 && parts < kMaxParts && k >= 8 * parts * kFewestRows &&
         parts * m * n < kEnoughOutputs)
    parts *= 2;
  if (parts == 1) return matmul(precision, left.swapped(0, 1), right);

  return with_float_type(common_dtype(left, right), [&]<class T>(T) {
    const Array out = Array::result({m, n}, x.dtype()),
                others = Array::empty({parts - 1, m, n}, x.dtype());
    multiply<T>(products<T>(precision), parts, [&](Index part) {
      const Index first = k * part / parts;
      return Product<T>{m,
                        n,
                        k * (part + 1) / parts - first,
                        left.matrix<T>().from(first, 0).transposed(),
                        right.matrix<T>().from(first, 0),
                        nullptr,
                        {part ? others.data<T>() + (part - 1) * m * n : out.data<T>(), n}};
    });
    parallel_ranges(m * n, parts - 1, [&](Index begin, Index end) {
      for (Index part = 0; part + 1 < parts; ++part)
        loops<T>().add_into(out.data<T>() + begin, others.data<T>() + part * m * n + begin,
                            end - begin);
    });
    return out;
  });
}

Results linear_chain(Precision precision, const Array& x, const Array& weight, const Optional& bias,
                     const Formula& formula, const Arrays& others) {
  require(int(others.size()) + 1 == formula.inputs, "fused_elementwise: bad formula");
  return with_float_type(check_linear(x, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    Arrays results;
    results.reserve(1 + formula.shapes.size());
    const Array& out = results.emplace_back(result_with_columns(x, weight.size(0)));
    const Array* pointers[Formula::kMaxInputs] = {&out};
    for (int i = 1; i < formula.inputs; ++i) pointers[i] = &others[i - 1];
    const std::span<const Array* const> inputs(pointers, formula.inputs);
    require(together(inputs) == std::pair(out.shape(), out.dtype()),
            "fused_elementwise: bad shapes");
    for (const Step& step : formula.steps) {
      require(step.use <= Step::kStored, "fused_elementwise: bad formula");
      if (step.use) results.push_back(Array::result(out.shape(), result_dtype(step, out.dtype())));
    }

    const Index n = out.size(-1);
    rows_times<T>(precision, x, weight, bias, out, [&](const Block& block) {
      const auto [product, top, left, rows, columns] = block;
      FusedLoop<T> loop(formula.steps, inputs, out.shape(), results.data() + 1);
      if (columns == n) return loop.run(top * n, (top + rows) * n);
      for (Index i = top + rows - 1; i >= top; --i) {  // the newest first
        loop.run(i * n + left, i * n + left + columns);
      }
    });
    return results;
  });
}

}  // namespace sg
