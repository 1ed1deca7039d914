// Softmax along any axis, and the cross-entropy of class labels.
#include <numeric>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

template <class Row>
void each_row(Index rows, Index length, const Row& row) {
  parallel_ranges(rows, 4 * length + 64, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) row(i);
  });
}

// The range is tested again without the GIL, when another thread could have written the labels.
bool counts(Index label, Index classes, Index ignored) {
  return label != ignored && label >= 0 && label < classes;
}

// How many labels are not ignored. Empty if one is out of range: the reference kernel says which.
std::optional<Index> count_labels(const Array& logits, const Array& labels, Index ignored) {
  require(logits.rank() >= 1 && labels.shape() == Dims(logits.shape().data(), logits.rank() - 1),
          "cross_entropy: bad shapes");
  if (labels.dtype() != DType::I64) return std::nullopt;
  Index count = 0;
  for (Index i = 0; i < labels.count(); ++i) {
    const std::int64_t label = labels.data<std::int64_t>()[i];
    if (label == ignored) continue;
    if (!counts(label, logits.size(-1), ignored)) return std::nullopt;
    ++count;
  }
  return count;
}

// Calls row(a, b, out, length) on each line along `axis`, through copies if that is not the last.
template <class T, class Row>
Array each_line(const Array& a, const Array& b, int axis, const Row& row) {
  const Array out = Array::result(a.shape(), a.dtype());
  const Array first = contiguous(a.swapped(axis, -1));
  const Array second = &a == &b ? first : contiguous(b.swapped(axis, -1));
  const Array target = out.swapped(axis, -1),
              lines = target.contiguous() ? target : target.empty_like();
  const Index length = a.size(axis);
  each_row(a.count() / length, length, [&](Index i) {
    row(first.data<T>() + i * length, second.data<T>() + i * length, lines.data<T>() + i * length,
        length);
  });
  if (!target.contiguous()) copy_into(out, lines.swapped(axis, -1));
  return out;
}

}  // namespace

Result softmax(const Array& x, int axis, bool logarithm) {
  if (axis < 0 || axis >= x.rank() || x.count() == 0) return std::nullopt;
  return with_float_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto row = logarithm ? loops<T>().log_softmax : loops<T>().softmax;
    return each_line<T>(x, x, axis,
                        [=](const T* in, const T*, T* out, Index n) { row(in, out, n); });
  });
}

Result softmax_backward(const Array& grad, const Array& y, int axis, bool logarithm) {
  require(grad.shape() == y.shape(), "softmax_backward: bad shapes");
  if (axis < 0 || axis >= y.rank() || y.count() == 0) return std::nullopt;
  return with_float_type(common_dtype(grad, y), [&](auto zero) {
    using T = decltype(zero);
    return each_line<T>(grad, y, axis,
                        logarithm ? loops<T>().log_softmax_backward : loops<T>().softmax_backward);
  });
}

Result cross_entropy(const Array& logits, const Array& given, Index ignored, double smoothing,
                     const std::string& reduction) {
  const Array labels = contiguous(given);
  const std::optional<Index> counted = count_labels(logits, labels, ignored);
  if (!counted) return std::nullopt;
  return with_float_type(logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto row = loops<T>().cross_entropy;
    const Array in = contiguous(logits),
                each = (reduction == "none" ? Array::result : Array::empty)(labels.shape(),
                                                                            logits.dtype());
    const Index rows = labels.count(), classes = logits.size(-1);
    T* const losses = each.data<T>();
    each_row(rows, classes, [&](Index i) {
      const Index label = labels.data<std::int64_t>()[i];
      const T* const scores = in.data<T>() + i * classes;
      losses[i] = counts(label, classes, ignored) ? row(scores, classes, label, smoothing) : 0;
    });
    if (reduction == "none") return each;

    const double total = std::accumulate(losses, losses + rows, 0.0);
    const Array out = Array::result({}, logits.dtype());
    *out.data<T>() = reduction == "mean" ? total / *counted : total;
    return out;
  });
}

Result cross_entropy_backward(const Array& grad, const Array& logits, const Array& given,
                              Index ignored, double smoothing, const std::string& reduction) {
  const Array labels = contiguous(given);
  const std::optional<Index> counted = count_labels(logits, labels, ignored);
  if (!counted) return std::nullopt;
  const bool per_row = reduction == "none";
  require(grad.count() == (per_row ? labels.count() : 1), "cross_entropy_backward: bad shapes");
  return with_float_type(common_dtype(grad, logits), [&](auto zero) {
    using T = decltype(zero);
    const auto row = loops<T>().cross_entropy_backward;
    const Array in = contiguous(logits), scales = contiguous(grad);
    const Array out = Array::result(logits.shape(), logits.dtype());
    const Index classes = logits.size(-1), divisor = reduction == "mean" ? *counted : 1;
    each_row(labels.count(), classes, [&](Index i) {
      const Index label = labels.data<std::int64_t>()[i];
      T* const to = out.data<T>() + i * classes;
      if (!counts(label, classes, ignored)) return void(std::fill_n(to, classes, zero));
      const T scale = scales.data<T>()[per_row ? i : 0] / divisor;
      row(in.data<T>() + i * classes, classes, label, smoothing, scale, to);
    });
    return out;
  });
}

}  // namespace sg
