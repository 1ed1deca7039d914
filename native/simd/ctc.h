// One frame of the recursion of connectionist temporal classification.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

// out[s] = log(exp(here[s]) + exp(here[s - 1]) + exp(here[s - 2] + skips[s]))
template <class T>
void ctc_step(const T* here, const T* skips, T* out, Index count) {
  using M = Math<T>;
  using V = Vec<T>;
  each_vector<T>(count, [=](Index s, Index lanes) SG_INLINED {
    const V stay = load(here + s, lanes), next = load(here + s - 1, lanes);
    const V skip = load(here + s - 2, lanes) + load(skips + s, lanes);
    const V high = M::maximum(stay, next), top = M::maximum(high, skip);
    // Below -80 a share is lost beside 1. That bound also stands for the NaN of `-inf + inf`.
    const auto share = [=](V x) SG_INLINED {
      return M::exp_of_negative(M::larger(x - top, M::of(-80)));
    };
    const V others = share(stay < next ? stay : next) + share(high < skip ? high : skip);
    store<T>(out + s, top + M::log(T(1) + others), lanes);
  });
}

}  // namespace sg::SG_ISA
