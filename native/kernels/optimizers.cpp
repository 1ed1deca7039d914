// Steps all the parameters of a model in one parallel pass.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kPieceLength = 8 << 10;
constexpr Index kRowCost = 64;   // of finding a row of a table in memory, in elements
constexpr Index kRowsAhead = 8;  // how many rows early one is fetched

// A piece of one parameter.
template <class T>
struct Piece {
  T* weight;
  const T* grad;
  T* states[3];  // null beyond those that there are
  Index count;

  // The `length` elements from `start` on, with their gradient.
  Piece part(Index start, Index length, const T* gradient) const {
    Piece result{weight + start, gradient, {}, length};
    for (int n = 0; n < 3 && states[n]; ++n) result.states[n] = states[n] + start;
    return result;
  }
};

// Updates the reached rows from the `first` on, as many as make a piece.
template <class T, class Update>
void update_rows(const Piece<T>& whole, const ReachedRows& rows, Index first, Index most,
                 const Update& update) {
  const Index end = std::min(rows.count, first + most), width = rows.width;
  for (Index i = first - kRowsAhead; i < end; ++i) {
    if (i + kRowsAhead < end) {
      const Piece<T> later = whole.part(rows.indices[i + kRowsAhead] * width, width, nullptr);
      prefetch_row(later.weight, width);
      for (int n = 0; n < 3 && later.states[n]; ++n) prefetch_row(later.states[n], width);
    }
    if (i >= first)
      update(loops<T>(), whole.part(rows.indices[i] * width, width, whole.grad + i * width));
  }
}

// Updates a piece of a table, whose gradient is zero outside the reached rows.
template <class T, class Update>
void update_among_rows(const Piece<T>& whole, const ReachedRows& rows, Index start, Index length,
                       const Update& update) {
  alignas(kAlignment) T grad[kPieceLength];  // on the stack, since nothing may fail by now
  std::fill_n(grad, length, T(0));
  const std::int64_t* const end = rows.indices + rows.count;
  const Index width = rows.width;
  const std::int64_t* row = std::lower_bound(rows.indices, end, start / width);
  for (; row < end && *row * width < start + length; ++row) {
    const Index from = std::max<Index>(*row * width, start);
    const Index to = std::min<Index>((*row + 1) * width, start + length);
    std::copy_n(whole.grad + (row - rows.indices) * width + (from - *row * width), to - from,
                grad + (from - start));
  }
  update(loops<T>(), whole.part(start, length, grad));
}

// Calls rule(lr, weight_decay, step)(loops, piece) on every piece of every parameter, each of which
// has from `fewest` to `most` arrays of state. If it `skips_other_rows`, a gradient that is held as
// rows updates only those. Everything is checked before anything is written. A parameter's count of
// steps in `numbers` is set to zero once it is updated, and one whose count is zero is passed over.
template <class Rule>
Done step_all(const Arrays& weights, const Arrays& grads, const RowIndices& indices,
              const std::vector<Arrays>& states, const Array& numbers, std::size_t fewest,
              std::size_t most, bool skips_other_rows, const Rule& rule) {
  const std::size_t count = weights.size();
  require(grads.size() == count && states.size() == count &&
              (!indices || indices->size() == count) && numbers.dtype() == DType::F64 &&
              numbers.contiguous() && numbers.writable() && numbers.count() == Index(count) + 2,
          "step: the lists differ in length");

  double* const now = numbers.data<double>();
  std::vector<std::optional<ReachedRows>> reached(count);
  std::vector<std::pair<std::size_t, Index>> pieces;
  const auto rows_in_piece = [](const ReachedRows& rows) {
    return std::max<Index>(1, kPieceLength / (rows.width + kRowCost));
  };
  double work = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Array &weight = weights[i], &grad = grads[i];
    const auto fits = [&](const Array& x) {
      return x.dtype() == weight.dtype() && x.contiguous() && x.count() == weight.count();
    };
    const auto holds_state = [&](const Array& x) { return fits(x) && x.writable(); };
    require(states[i].size() >= fewest && states[i].size() <= most,
            "step: the state is incomplete");
    const bool is_sparse = indices && (*indices)[i];
    if (is_sparse) reached[i] = ReachedRows::of(*(*indices)[i], grad, weight.shape());
    if ((weight.dtype() != DType::F32 && weight.dtype() != DType::F64) || !holds_state(weight) ||
        !(is_sparse ? reached[i] && grad.dtype() == weight.dtype() : fits(grad)) ||
        !std::all_of(states[i].begin(), states[i].end(), holds_state)) {
      return std::nullopt;
    }
    if (now[2 + i] == 0) continue;
    if (is_sparse && skips_other_rows) {
      const ReachedRows& rows = *reached[i];
      for (Index at = 0; at < rows.count; at += rows_in_piece(rows)) pieces.emplace_back(i, at);
      work += 2.0 * rows.count * (rows.width + kRowCost);
    } else {
      for (Index at = 0; at < weight.count(); at += kPieceLength) pieces.emplace_back(i, at);
      work += 2.0 * weight.count();
    }
  }

  parallel_for(pieces.size(), work, [&](Index index) {
    const std::size_t i = pieces[index].first;
    const Index at = pieces[index].second;
    const auto update = rule(now[0], now[1], now[2 + i]);
    with_float_type(weights[i].dtype(), [&](auto zero) {
      using T = decltype(zero);
      Piece<T> whole{weights[i].data<T>(), grads[i].data<T>(), {}, weights[i].count()};
      for (std::size_t n = 0; n < states[i].size(); ++n) whole.states[n] = states[i][n].data<T>();
      const Index length = std::min(kPieceLength, whole.count - at);
      const std::optional<ReachedRows>& rows = reached[i];
      if (!rows) update(loops<T>(), whole.part(at, length, whole.grad + at));
      else if (skips_other_rows) update_rows(whole, *rows, at, rows_in_piece(*rows), update);
      else update_among_rows(whole, *rows, at, length, update);
      return true;
    });
  });
  std::fill_n(now + 2, count, 0.0);
  return true;
}

auto adam_update(const AdamStep& step) {
  return [step](auto& table, auto p) {
    table.adam(p.weight, p.grad, p.states[0], p.states[1], p.states[2], p.count, step);
  };
}

}  // namespace

Done sgd(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
         const Array& numbers, double momentum, double dampening, bool nesterov,
         const RowIndices& rows) {
  const auto rule = [&](double lr, double weight_decay, double count) {
    // The first step is not dampened: the velocity starts as the gradient.
    const SgdStep step{lr, momentum, count == 1 ? 0 : dampening, weight_decay, nesterov};
    return [step](auto& table, auto p) { table.sgd(p.weight, p.grad, p.states[0], p.count, step); };
  };
  require(numbers.dtype() == DType::F64 && numbers.contiguous() && numbers.count() >= 2,
          "step: bad numbers");
  const std::size_t kept = momentum != 0;
  const bool is_plain = momentum == 0 && numbers.data<double>()[1] == 0;
  return step_all(weights, grads, rows, states, numbers, kept, kept, is_plain, rule);
}

Done adam(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
          const Array& numbers, double beta1, double beta2, double eps, bool decoupled,
          const RowIndices& rows) {
  const auto rule = [&](double lr, double weight_decay, double count) {
    return adam_update({lr, beta1, beta2, eps, weight_decay, decoupled, 1 - std::pow(beta1, count),
                        1 - std::pow(beta2, count)});
  };
  return step_all(weights, grads, rows, states, numbers, 2, 3, false, rule);
}

Done sparse_adam(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
                 const Array& numbers, double beta1, double beta2, double eps,
                 const RowIndices& rows) {
  const auto rule = [&](double lr, double weight_decay, double count) {
    // Both corrections go into the rate, so `eps` is added to the uncorrected deviation.
    const double correction = (1 - std::pow(beta1, count)) / std::sqrt(1 - std::pow(beta2, count));
    return adam_update({lr, beta1, beta2, eps, weight_decay, false, correction, 1});
  };
  return step_all(weights, grads, rows, states, numbers, 2, 2, true, rule);
}

Done rmsprop(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
             const Array& numbers, double alpha, double eps, double momentum, bool centred,
             const RowIndices& rows) {
  const auto rule = [&](double lr, double weight_decay, double) {
    const RmspropStep step{lr, alpha, eps, momentum, weight_decay};
    return [step, centred](auto& table, auto p) {
      table.rmsprop(p.weight, p.grad, p.states[0], centred ? p.states[1] : nullptr,
                    p.states[1 + centred], p.count, step);
    };
  };
  const std::size_t kept = 1 + centred + (momentum != 0);
  return step_all(weights, grads, rows, states, numbers, kept, kept, false, rule);
}

Done adagrad(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
             const Array& numbers, double lr_decay, double eps, const RowIndices& rows) {
  const auto rule = [&](double lr, double weight_decay, double count) {
    const AdagradStep step{lr / (1 + (count - 1) * lr_decay), eps, weight_decay};
    return [step](auto& table, auto p) {
      table.adagrad(p.weight, p.grad, p.states[0], p.count, step);
    };
  };
  require(numbers.dtype() == DType::F64 && numbers.contiguous() && numbers.count() >= 2,
          "step: bad numbers");
  const bool has_no_decay = numbers.data<double>()[1] == 0;
  return step_all(weights, grads, rows, states, numbers, 1, 1, has_no_decay, rule);
}

}  // namespace sg
