// Normalisation of one set of elements, which the passes after the first find in the cache.
#pragma once

#include "simd/reduce.h"

namespace sg::SG_ISA {

template <class T>
struct Norm {
  using V = Vec<T>;

  // A variance that T cannot hold is infinite or zero. The other two functions allow for that.
  static Moments<T> moments(const NormSet<T>& set, const T* x) {
    const Moments<T> plain = scaled_moments(set, x, 1);
    if (is_usable(set, plain)) return plain;
    const T factor = factor_for(set, x);
    const Moments<T> m = scaled_moments(set, x, factor);
    return {m.mean / factor, m.correction / factor, m.variance / factor / factor};
  }

  static void forward(const NormSet<T>& set, Moments<T> moments, const T* x, T* out) {
    const Standard standard = standard_of(set, moments, x);
    for (Index run = 0; run < set.runs; ++run, x += set.stride, out += set.stride) {
      const Part weight(set, set.weight, run, 1), bias(set, set.bias, run, 0);
      each_vector<T>(set.length, [=](Index i, Index lanes) {
        store<T>(out + i, standard(load(x + i, lanes)) * weight(i, lanes) + bias(i, lanes), lanes);
      });
    }
  }

  // Neighbouring channels, of `length` elements each.
  static void given(const GivenNorm<T>* norms, Index channels, Index length, const T* x, T* out) {
    for (Index c = 0; c < channels; ++c, x += length, out += length) {
      each_vector<T>(length, [=, n = norms[c]](Index i, Index lanes) {
        store<T>(out + i, (load(x + i, lanes) - n.mean) * n.scale * n.weight + n.bias, lanes);
      });
    }
  }

  // The gradients of the weight and the bias are added to. `of_x` may be `grad`.
  static void backward(const NormSet<T>& set, Moments<T> moments, const T* grad, const T* x,
                       T* of_x, T* of_weight, T* of_bias) {
    const Standard standard = standard_of(set, moments, x);
    Sums<double> total{};  // of the weighted gradient, and of its product with the standard value
    Sums<double> of_entry{};  // over the runs so far that have one entry
    for (Index run = 0; run < set.runs; ++run) {
      const T *const g = grad + run * set.stride, *const row = x + run * set.stride;
      const Part weight(set, set.weight, run, 1);
      if (set.per_element) {
        add_up(total, set.length, [=](Index i, Index lanes) {
          const V plain = load(g + i, lanes), along = plain * standard(load(row + i, lanes));
          store<T>(of_bias + i, load(of_bias + i, lanes) + plain, lanes);
          store<T>(of_weight + i, load(of_weight + i, lanes) + along, lanes);
          return Sums<V>{plain * weight(i, lanes), along * weight(i, lanes)};
        });
        continue;
      }
      Sums<double> own{};
      add_up(own, set.length, [=](Index i, Index lanes) {
        const V plain = load(g + i, lanes);
        return Sums<V>{plain, plain * standard(load(row + i, lanes))};
      });
      total.first += own.first * weight.same[0];
      total.second += own.second * weight.same[0];
      of_entry.first += own.first;
      of_entry.second += own.second;
      if (!set.step && run + 1 < set.runs) continue;
      of_bias[run * set.step] += of_entry.first;
      of_weight[run * set.step] += of_entry.second;
      of_entry = {};
    }

    const double count = double(set.runs) * set.length;
    const T mean = set.centres ? total.first / count : 0, along = total.second / count;
    for (Index run = 0; run < set.runs; ++run) {
      const Part weight(set, set.weight, run, 1);
      each_vector<T>(set.length, [=, start = run * set.stride](Index i, Index lanes) {
        const V centred = load(grad + start + i, lanes) * weight(i, lanes) - mean;
        const V slope = centred - standard(load(x + start + i, lanes)) * along;
        store<T>(of_x + start + i, slope * standard.scale * standard.factor, lanes);
      });
    }
  }

 private:
  template <class Number>
  struct Sums {
    Number first, second;
  };

  // `moments` are those of the elements times `factor`.
  struct Standard {
    T factor, mean, correction, scale;

    SG_INLINE Standard(Moments<T> m, double eps, T factor)
        : factor(factor),
          mean(m.mean),
          correction(m.correction),
          scale(1 / ::sqrt(m.variance + eps * factor * factor)) {}
    SG_INLINE V operator()(V x) const { return (x * factor - mean - correction) * scale; }
  };

  static SG_INLINE bool is_usable(const NormSet<T>& set, Moments<T> moments) {
    return is_in_range<T>(double(moments.variance) + set.eps);
  }

  static SG_INLINE Standard standard_of(const NormSet<T>& set, Moments<T> moments, const T* x) {
    if (is_usable(set, moments)) return {moments, set.eps, 1};
    const T factor = factor_for(set, x);
    return {scaled_moments(set, x, factor), set.eps, factor};
  }

  // The power of two under which no square overflows, and none that matters underflows.
  static __attribute__((noinline)) T factor_for(const NormSet<T>& set, const T* x) {
    T largest = ::sqrt(double(set.eps));
    for (Index run = 0; run < set.runs; ++run, x += set.stride) {
      const T size = fold<T, Max<T>>(
          set.length, [=](Index i, Index lanes) { return Math<T>::abs(load(x + i, lanes)); });
      if (size > largest) largest = size;
    }
    return Math<T>::inverse_scale(splat(largest))[0];
  }

  // Those of the elements times `factor`.
  static Moments<T> scaled_moments(const NormSet<T>& set, const T* x, T factor) {
    const double count = double(set.runs) * set.length;
    const auto sums_about = [&](T centre) SG_INLINED {
      Sums<double> total{};
      for (Index run = 0; run < set.runs; ++run) {
        add_up(total, set.length, [=, row = x + run * set.stride](Index i, Index lanes) {
          const V deviation = load(row + i, lanes) * factor - centre;
          return Sums<V>{deviation, deviation * deviation};
        });
      }
      return total;
    };
    if (!set.centres) return {0, 0, T(sums_about(0).second / count)};
    const T mean = sums_about(0).first / count;
    const Sums<double> about = sums_about(mean);
    const double correction = about.first / count;
    const double variance = about.second / count - correction * correction;
    return {mean, T(correction), T(variance < 0 ? 0 : variance)};
  }

  // The weight or the bias, along one run.
  struct Part {
    const T* each;
    V same;

    SG_INLINE Part(const NormSet<T>& set, const T* values, Index run, T absent)
        : each(set.per_element ? values : nullptr),
          same(splat(values && !each ? values[run * set.step] : absent)) {}
    SG_INLINE V operator()(Index i, Index lanes) const {
      return each ? load(each + i, lanes) : same;
    }
  };

  // Two sums in one pass. Short stretches are summed in vectors, and their totals in f64.
  template <class Read>
  static SG_INLINE void add_up(Sums<double>& total, Index count, Read read) {
    constexpr Index kStep = kLanes<T>, kStretch = 128 * kStep;
    for (Index begin = 0; begin < count; begin += kStretch) {
      const Index end = smaller(count, begin + kStretch);
      V first{}, second{};
      Index i = begin;
      for (; i + 2 * kStep <= end; i += 2 * kStep) {
        const Sums<V> a = read(i, kStep), b = read(i + kStep, kStep);
        first += a.first + b.first;
        second += a.second + b.second;
      }
      for (; i < end; i += kStep) {
        const Sums<V> a = read(i, smaller(kStep, end - i));
        const Bits<T> real = first_lanes<T>(end - i);
        first += real ? a.first : V{};
        second += real ? a.second : V{};
      }
      total.first += joined<T, Sum<T>>(first), total.second += joined<T, Sum<T>>(second);
    }
  }
};

}  // namespace sg::SG_ISA
