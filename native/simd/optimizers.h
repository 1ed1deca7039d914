// Optimizer steps: one pass over a parameter, its gradient and its state.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

// `velocity` is null without momentum.
template <class T>
void sgd(T* weight, const T* grad, T* velocity, Index count, const SgdStep& step) {
  const T lr = step.lr, momentum = step.momentum, decay = step.weight_decay;
  const T share = 1 - step.dampening;
  const bool nesterov = step.nesterov;
  each_vector<T>(count, [=](Index i, Index lanes) {
    const Vec<T> w = load(weight + i, lanes);
    Vec<T> g = load(grad + i, lanes);
    if (decay != 0) g += decay * w;
    if (velocity) {
      const Vec<T> v = momentum * load(velocity + i, lanes) + share * g;
      store<T>(velocity + i, v, lanes);
      g = nesterov ? g + momentum * v : v;
    }
    store<T>(weight + i, w - lr * g, lanes);
  });
}

// `most` is null without AMSGrad.
template <class T>
void adam(T* weight, const T* grad, T* first, T* second, T* most, Index count,
          const AdamStep& step) {
  const T keep = step.decoupled ? 1 - step.lr * step.weight_decay : 1;
  const T decay = step.decoupled ? 0 : step.weight_decay, rate = step.lr / step.first_correction;
  const T beta1 = step.beta1, share1 = 1 - step.beta1, beta2 = step.beta2, share2 = 1 - step.beta2;
  const T unbias = 1 / ::sqrt(step.second_correction), eps = step.eps;
  each_vector<T>(count, [=](Index i, Index lanes) {
    const Vec<T> w = load(weight + i, lanes);
    Vec<T> g = load(grad + i, lanes);
    if (decay != 0) g += decay * w;
    const Vec<T> m = beta1 * load(first + i, lanes) + share1 * g;
    Vec<T> v = beta2 * load(second + i, lanes) + share2 * g * g;
    store<T>(first + i, m, lanes);
    store<T>(second + i, v, lanes);
    if (most) store<T>(most + i, v = Math<T>::maximum(load(most + i, lanes), v), lanes);
    store<T>(weight + i, keep * w - rate * m / (Math<T>::sqrt(v) * unbias + eps), lanes);
  });
}

// `mean` is null unless it is centred, and `velocity` without momentum.
template <class T>
void rmsprop(T* weight, const T* grad, T* squares, T* mean, T* velocity, Index count,
             const RmspropStep& step) {
  const T lr = step.lr, alpha = step.alpha, share = 1 - step.alpha, eps = step.eps;
  const T momentum = step.momentum, decay = step.weight_decay;
  each_vector<T>(count, [=](Index i, Index lanes) {
    const Vec<T> w = load(weight + i, lanes);
    Vec<T> g = load(grad + i, lanes);
    if (decay != 0) g += decay * w;
    Vec<T> variance = alpha * load(squares + i, lanes) + share * g * g;
    store<T>(squares + i, variance, lanes);
    if (mean) {
      const Vec<T> m = load(mean + i, lanes) + share * (g - load(mean + i, lanes));
      store<T>(mean + i, m, lanes);
      // The difference may round to below zero. If both terms overflow, it is infinite.
      const Vec<T> centred = Math<T>::at_least(variance - m * m, 0);
      variance = variance == Math<T>::kInfinity ? variance : centred;
    }
    Vec<T> change = g / (Math<T>::sqrt(variance) + eps);
    if (velocity) store<T>(velocity + i, change += momentum * load(velocity + i, lanes), lanes);
    store<T>(weight + i, w - lr * change, lanes);
  });
}

template <class T>
void adagrad(T* weight, const T* grad, T* squares, Index count, const AdagradStep& step) {
  const T lr = step.lr, eps = step.eps, decay = step.weight_decay;
  each_vector<T>(count, [=](Index i, Index lanes) {
    const Vec<T> w = load(weight + i, lanes);
    Vec<T> g = load(grad + i, lanes);
    if (decay != 0) g += decay * w;
    const Vec<T> total = load(squares + i, lanes) + g * g;
    store<T>(squares + i, total, lanes);
    store<T>(weight + i, w - lr * g / (Math<T>::sqrt(total) + eps), lanes);
  });
}

}  // namespace sg::SG_ISA
