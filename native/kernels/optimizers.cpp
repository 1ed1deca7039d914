// Steps all the parameters of a model in one parallel pass.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kPieceLength = 8 << 10;

// A piece of one parameter.
template <class T>
struct Piece {
  T* weight;
  const T* grad;
  T* states[3];  // null beyond those that there are
  Index count;
  double lr, weight_decay, step;
};

// Calls update(piece) on every piece of every parameter, each of which has from `fewest` to `most`
// arrays of state. Everything is checked before anything is written. A parameter's count of steps
// in `numbers` is set to zero once it is updated, and one whose count is zero is passed over.
template <class Update>
Done step_all(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
              const Array& numbers, std::size_t fewest, std::size_t most, const Update& update) {
  const std::size_t count = weights.size();
  require(grads.size() == count && states.size() == count && numbers.dtype() == DType::F64 &&
              numbers.contiguous() && numbers.writable() && numbers.count() == Index(count) + 2,
          "step: the lists differ in length");

  double* const now = numbers.data<double>();
  std::vector<std::pair<std::size_t, Index>> pieces;
  double work = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Array& weight = weights[i];
    const auto fits = [&](const Array& x) {
      return x.dtype() == weight.dtype() && x.contiguous() && x.count() == weight.count();
    };
    const auto holds_state = [&](const Array& x) { return fits(x) && x.writable(); };
    require(states[i].size() >= fewest && states[i].size() <= most,
            "step: the state is incomplete");
    if ((weight.dtype() != DType::F32 && weight.dtype() != DType::F64) || !holds_state(weight) ||
        !fits(grads[i]) || !std::all_of(states[i].begin(), states[i].end(), holds_state)) {
      return std::nullopt;
    }
    if (now[2 + i] == 0) continue;
    for (Index at = 0; at < weight.count(); at += kPieceLength) pieces.emplace_back(i, at);
    work += 2.0 * weight.count();
  }

  parallel_for(pieces.size(), work, [&](Index index) {
    const std::size_t i = pieces[index].first;
    const Index at = pieces[index].second;
    with_float_type(weights[i].dtype(), [&](auto zero) {
      using T = decltype(zero);
      Piece<T> piece{weights[i].data<T>() + at,
                     grads[i].data<T>() + at,
                     {},
                     std::min(kPieceLength, weights[i].count() - at),
                     now[0],
                     now[1],
                     now[2 + i]};
      for (std::size_t n = 0; n < states[i].size(); ++n)
        piece.states[n] = states[i][n].data<T>() + at;
      update(loops<T>(), piece);
      return true;
    });
  });
  std::fill_n(now + 2, count, 0.0);
  return true;
}

}  // namespace

Done sgd(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
         const Array& numbers, double momentum, double dampening, bool nesterov) {
  const std::size_t kept = momentum != 0;
  return step_all(weights, grads, states, numbers, kept, kept, [&](auto& table, auto p) {
    // The first step is not dampened: the velocity starts as the gradient.
    table.sgd(p.weight, p.grad, p.states[0], p.count,
              {p.lr, momentum, p.step == 1 ? 0 : dampening, p.weight_decay, nesterov});
  });
}

Done adam(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
          const Array& numbers, double beta1, double beta2, double eps, bool decoupled) {
  return step_all(weights, grads, states, numbers, 2, 3, [&](auto& table, auto p) {
    table.adam(p.weight, p.grad, p.states[0], p.states[1], p.states[2], p.count,
               {p.lr, beta1, beta2, eps, p.weight_decay, decoupled, 1 - std::pow(beta1, p.step),
                1 - std::pow(beta2, p.step)});
  });
}

Done rmsprop(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
             const Array& numbers, double alpha, double eps, double momentum, bool centred) {
  const std::size_t kept = 1 + centred + (momentum != 0);
  return step_all(weights, grads, states, numbers, kept, kept, [&](auto& table, auto p) {
    table.rmsprop(p.weight, p.grad, p.states[0], centred ? p.states[1] : nullptr,
                  p.states[1 + centred], p.count, {p.lr, alpha, eps, momentum, p.weight_decay});
  });
}

}  // namespace sg
