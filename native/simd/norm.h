// Normalisation of one set of elements, which the passes after the first find in the cache.
#pragma once

#include "simd/reduce.h"

namespace sg::SG_ISA {

template <class T>
struct Norm {
  using V = Vec<T>;

  static Moments<T> moments(const NormSet<T>& set, const T* x) {
    const double count = double(set.runs) * set.length;
    const auto sums_about = [&](T centre) SG_INLINED {
      Sums<double> total{};
      for (Index run = 0; run < set.runs; ++run) {
        add_up(total, set.length, [=, row = x + run * set.stride](Index i, Index lanes) {
          const V deviation = load(row + i, lanes) - centre;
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

  static void forward(const NormSet<T>& set, Moments<T> moments, const T* x, T* out) {
    const Standard standard(set, moments);
    for (Index run = 0; run < set.runs; ++run, x += set.stride, out += set.stride) {
      const Part weight(set, set.weight, run, 1), bias(set, set.bias, run, 0);
      each_vector<T>(set.length, [=](Index i, Index lanes) {
        store<T>(out + i, standard(load(x + i, lanes)) * weight(i, lanes) + bias(i, lanes), lanes);
      });
    }
  }

  // The gradients of the weight and the bias are added to.
  static void backward(const NormSet<T>& set, Moments<T> moments, const T* grad, const T* x,
                       T* of_x, T* of_weight, T* of_bias) {
    const Standard standard(set, moments);
    Sums<double> total{};  // of the weighted gradient, and of its product with the standard value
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
      of_bias[run * set.step] += own.first;
      of_weight[run * set.step] += own.second;
      total.first += own.first * weight.same[0];
      total.second += own.second * weight.same[0];
    }

    const double count = double(set.runs) * set.length;
    const T mean = set.centres ? total.first / count : 0, along = total.second / count;
    for (Index run = 0; run < set.runs; ++run) {
      const Part weight(set, set.weight, run, 1);
      each_vector<T>(set.length, [=, start = run * set.stride](Index i, Index lanes) {
        const V centred = load(grad + start + i, lanes) * weight(i, lanes) - mean;
        const V slope = centred - standard(load(x + start + i, lanes)) * along;
        store<T>(of_x + start + i, slope * standard.scale, lanes);
      });
    }
  }

 private:
  template <class Number>
  struct Sums {
    Number first, second;
  };

  struct Standard {
    T mean, correction, scale;

    SG_INLINE Standard(const NormSet<T>& set, Moments<T> m)
        : mean(m.mean), correction(m.correction), scale(1 / ::sqrt(double(m.variance) + set.eps)) {}
    SG_INLINE V operator()(V x) const { return (x - mean - correction) * scale; }
  };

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
