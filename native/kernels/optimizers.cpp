// Steps all the parameters of a model in one parallel pass.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/isa.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kPieceLength = 8 << 10;

// Calls update(T{}, parameter, offset, count) on every piece of every parameter.
// Everything is checked before anything is written.
template <class Update>
std::optional<bool> step_all(const Arrays& weights, const Arrays& grads,
                             const std::vector<Arrays>& states, std::size_t state_count,
                             std::size_t step_count, const Update& update) {
  const std::size_t count = weights.size();
  require(grads.size() == count && states.size() == count && step_count == count,
          "step: the lists differ in length");

  std::vector<std::pair<std::size_t, Index>> pieces;
  double work = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Array& weight = weights[i];
    const auto fits = [&](const Array& x) {
      return x.dtype() == weight.dtype() && x.contiguous() && x.count() == weight.count();
    };
    const auto holds_state = [&](const Array& x) { return fits(x) && x.writable(); };
    require(states[i].size() == state_count, "step: the state is incomplete");
    if ((weight.dtype() != DType::F32 && weight.dtype() != DType::F64) || !holds_state(weight) ||
        !fits(grads[i]) || !std::all_of(states[i].begin(), states[i].end(), holds_state)) {
      return std::nullopt;
    }
    for (Index at = 0; at < weight.count(); at += kPieceLength) pieces.emplace_back(i, at);
    work += 2.0 * weight.count();
  }

  parallel_for(pieces.size(), work, [&](Index piece) {
    const auto [i, at] = pieces[piece];
    const Index length = std::min(kPieceLength, weights[i].count() - at);
    if (weights[i].dtype() == DType::F32) update(0.f, i, at, length);
    else update(0.0, i, at, length);
  });
  return true;
}

}  // namespace

std::optional<bool> sgd(const Arrays& weights, const Arrays& grads,
                        const std::vector<Arrays>& states, const std::vector<Index>& steps,
                        double lr, double weight_decay, double momentum, double dampening,
                        bool nesterov) {
  const auto update = [&](auto zero, std::size_t i, Index at, Index length) {
    using T = decltype(zero);
    // The first step is not dampened: the velocity starts as the gradient.
    const SgdStep step{lr, momentum, steps[i] == 1 ? 0 : dampening, weight_decay, nesterov};
    T* const velocity = momentum != 0 ? states[i][0].data<T>() + at : nullptr;
    loops<T>().sgd(weights[i].data<T>() + at, grads[i].data<T>() + at, velocity, length, step);
  };
  return step_all(weights, grads, states, momentum != 0, steps.size(), update);
}

std::optional<bool> adam(const Arrays& weights, const Arrays& grads,
                         const std::vector<Arrays>& states, const std::vector<Index>& steps,
                         double lr, double weight_decay, double beta1, double beta2, double eps,
                         bool decoupled) {
  if (!states.empty() && states[0].size() == 3) return std::nullopt;  // AMSGrad
  const auto update = [&](auto zero, std::size_t i, Index at, Index length) {
    using T = decltype(zero);
    const AdamStep step{
        lr, beta1, beta2, eps, weight_decay, decoupled, 1 - std::pow(beta1, steps[i]),
        1 - std::pow(beta2, steps[i])};
    loops<T>().adam(weights[i].data<T>() + at, grads[i].data<T>() + at,
                    states[i][0].data<T>() + at, states[i][1].data<T>() + at, length, step);
  };
  return step_all(weights, grads, states, 2, steps.size(), update);
}

}  // namespace sg
