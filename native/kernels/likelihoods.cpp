// The negative log-likelihood of class labels.
#include "kernels/kernels.h"

namespace sg {
namespace {

// Calls visit(row, label, weight) for each label that counts, and gives their total weight. It is
// empty if some label was out of range, and so was passed over.
template <class T, class Visit>
std::optional<double> each_label(const Array& labels, Index classes, const Optional& weight,
                                 Index ignored, const Visit& visit) {
  const std::int64_t* const all = labels.data<std::int64_t>();
  const T* const weights = weight ? weight->data<T>() : nullptr;
  const Index count = labels.count(), step = weight ? weight->stride(0) : 0;
  double total = 0;
  bool is_in_range = true;
  for (Index i = 0; i < count; ++i) {
    const Index label = all[i];
    if (label == ignored) continue;
    if (label < 0 || label >= classes) {
      is_in_range = false;
      continue;
    }
    const T factor = weights ? weights[label * step] : 1;
    total += factor;
    visit(i, label, factor);
  }
  return is_in_range ? std::optional(total) : std::nullopt;
}

bool takes(const Array& log_probs, const Array& labels, const Optional& weight) {
  require(log_probs.rank() >= 1 &&
              labels.shape() == Dims(log_probs.shape().data(), log_probs.rank() - 1) &&
              (!weight || weight->shape() == Dims{log_probs.size(-1)}),
          "nll_loss: bad shapes");
  return labels.dtype() == DType::I64;
}

}  // namespace

Result nll_loss(const Array& log_probs, const Array& labels, const Optional& weight, Index ignored,
                const std::string& reduction) {
  if (!takes(log_probs, labels, weight)) return std::nullopt;
  const auto compute = [&]<class T>(T) -> Result {
    const bool per_row = reduction == "none";
    const Array out = zeroed(Array::result(per_row ? labels.shape() : Dims{}, log_probs.dtype()));
    // Only one element of a row is read, so the last axes are left in whatever layout they have.
    const Index classes = log_probs.size(-1), rows = log_probs.size(-2);
    const Dims batch(labels.shape().data(), std::max(labels.rank() - 1, 0));
    Matrix<T> scores{};
    Index first = -rows;
    double sum = 0;
    const auto add = [&](Index i, Index label, T factor) {
      if (i >= first + rows) scores = log_probs.matrix<T>(batch, i / rows), first = i / rows * rows;
      const T term = -*scores.from(i - first, label).data * factor;
      if (per_row) out.data<T>()[i] = term;
      sum += term;
    };
    const auto total = each_label<T>(contiguous(labels), classes, weight, ignored, add);
    if (!total) return std::nullopt;  // the reference kernel says which label
    if (!per_row) *out.data<T>() = reduction == "mean" ? sum / *total : sum;
    return out;
  };
  return with_float_type(common_dtype(log_probs, weight), compute).value_or(std::nullopt);
}

Result nll_loss_backward(const Array& grad, const Array& log_probs, const Array& given,
                         const Optional& weight, Index ignored, const std::string& reduction) {
  if (!takes(log_probs, given, weight)) return std::nullopt;
  const bool per_row = reduction == "none";
  require(grad.count() == (per_row ? given.count() : 1), "nll_loss_backward: bad shapes");
  return with_float_type(common_dtype(grad, weight), [&]<class T>(T) {
    const Array out = zeroed(Array::result(log_probs.shape(), grad.dtype()));
    const Array labels = contiguous(given), scales = contiguous(grad);
    const Index classes = log_probs.size(-1);
    const auto each = [&](auto visit) {
      return each_label<T>(labels, classes, weight, ignored, visit).value_or(1);
    };
    const T divisor = reduction == "mean" ? each([](Index, Index, T) {}) : 1;
    each([&](Index i, Index label, T factor) {
      if (factor == 0) return;
      out.data<T>()[i * classes + label] = -scales.data<T>()[per_row ? i : 0] / divisor * factor;
    });
    return out;
  });
}

}  // namespace sg
