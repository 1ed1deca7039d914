// What follows a convolution in inference, done on each block of its result while that is in the
// cache: a batch norm with given statistics, a residual, and an activation. Each may be left out.
#pragma once

#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {

struct EpilogueParts {
  Optional means, variances, weight, bias;
  double eps;
  Optional residual;
  std::optional<Activation> activation;
};

template <class T>
class Epilogue {
 public:
  // For the contiguous `out`, of (batch, channels, ...).
  Epilogue(const Array& out, const EpilogueParts& parts)
      : out_(out.data<T>()),
        planes_(out.shape().product(0, 2)),
        channels_(out.size(1)),
        area_(out.shape().product(2, out.rank())),
        residual_(contiguous(parts.residual)),
        activation_(parts.activation) {
    require(!residual_ || residual_->shape() == out.shape(), "norm: bad shapes");
    for (const Optional* part : {&parts.means, &parts.variances, &parts.weight, &parts.bias})
      require(!*part || (parts.means && parts.variances && (*part)->shape() == Dims{channels_}),
              "norm: bad shapes");
    if (!parts.means) return;
    norms_.resize(channels_);
    for (Index c = 0; c < channels_; ++c) {
      const auto at = [c](const Optional& x, T absent) {
        return x ? x->data<T>()[c * x->stride(0)] : absent;
      };
      norms_[c] = {at(parts.means, 0), T(1 / std::sqrt(at(parts.variances, 1) + parts.eps)),
                   at(parts.weight, 1), at(parts.bias, 0)};
    }
  }

  // A function of (first element, count), for a run of positions in this many channels.
  auto on(Index channels) const {
    return [=, this](T* first, Index count) { run(first, first, channels, count); };
  }

  // The whole of `out`, from an array of its shape that may be `out` itself.
  void apply(const T* from) const {
    if (is_empty()) return;
    parallel_ranges(planes_, area_ + 16, [&](Index begin, Index end) {
      for (Index count; begin < end; begin += count) {
        count = std::min(end - begin, channels_ - begin % channels_);
        run(from + begin * area_, out_ + begin * area_, count, area_);
      }
    });
  }

 private:
  bool is_empty() const { return norms_.empty() && !residual_ && !activation_; }

  void run(const T* from, T* to, Index channels, Index count) const {
    if (is_empty()) return;
    const Loops<T>& table = loops<T>();
    const Index at = to - out_, first = at / area_ % channels_;
    // Small planes that are whole make one longer run.
    const Index together = count == area_ ? ceil_div(1024, area_) : 1;
    for (Index c = 0; c < channels; c += together) {
      const Index planes = std::min(together, channels - c), length = planes * count;
      T* const row = to + c * area_;
      if (!norms_.empty())
        table.normalise_given(&norms_[first + c], planes, count, from + c * area_, row);
      if (residual_) table.add_into(row, residual_->template data<T>() + at + c * area_, length);
      if (activation_) activation_->apply(table, row, row, length);
    }
  }

  T* const out_;
  const Index planes_, channels_, area_;
  const Optional residual_;
  const std::optional<Activation> activation_;
  std::vector<GivenNorm<T>> norms_;
};

}  // namespace sg
