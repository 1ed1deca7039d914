// Connectionist temporal classification, a sequence to a task. The recursion is in f64, where a
// long sequence's log-probability still has digits left for its differences.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr double kNever = -__builtin_inf();

// Follows all the alignments of one sequence together, from its start or from its end.
template <class T>
class Alignments {
 public:
  // State s has the class states[s * step].
  Alignments(const std::int64_t* states, Index step, Index count, Scratch& scratch)
      : count_(count),
        classes_(scratch.take<Index>(count)),
        skips_(scratch.take<double>(count)),
        here_(scratch.take<double>(count + 2) + 2),
        reached_(scratch.take<double>(count)) {
    here_[-2] = here_[-1] = kNever;
    for (Index s = 0; s < count; ++s) {
      classes_[s] = states[s * step];
      skips_[s] = s >= 2 && classes_[s] != classes_[s - 2] ? 0 : kNever;
      reached_[s] = s < 2 ? 0 : kNever;
    }
  }

  void read_frame(Matrix<T> frame) {
    for (Index s = 0; s < count_; ++s)
      here_[s] = reached_[s] + frame.data[classes_[s] * frame.column_stride];
    loops<double>().ctc_step(here_, skips_, reached_, count_);
  }

  // The log-probability of each state with the frame that was read last, and before the next one.
  const double* here() const { return here_; }
  const double* reached() const { return reached_; }
  // Whatever has ended on the last label or on the last blank goes on to that blank.
  double likelihood() const { return reached_[count_ - 1]; }

 private:
  const Index count_;
  Index* const classes_;
  double *const skips_, *const here_, *const reached_;
};

template <class T>
struct Sequence {
  Matrix<T> log_probs;
  const std::int64_t* states;
  Index frames, count;
};

// Calls task(i, sequence) for each of the batch. `ctc_states` has made and checked the integers.
template <class T, class Task>
void each_sequence(const Array& log_probs, const Array& given_states, const Array& given_frames,
                   const Array& given_counts, const Task& task) {
  const Dims& batch = given_frames.shape();
  const Index size = batch.product(), length = log_probs.size(-2), width = given_states.size(-1);
  require(log_probs.rank() == batch.rank() + 2 && given_counts.shape() == batch &&
              Dims(log_probs.shape().data(), batch.rank()) == batch &&
              given_states.count() == size * width && given_states.dtype() == DType::I64 &&
              common_dtype(given_frames, given_counts) == DType::I64,
          "ctc_loss: bad shapes");
  const Array states = contiguous(given_states), frames = contiguous(given_frames),
              counts = contiguous(given_counts);
  const auto is_within = [](const Array& x, Index low, Index high) {
    const std::int64_t* const values = x.data<std::int64_t>();
    return std::all_of(values, values + x.count(), [=](Index n) { return low <= n && n <= high; });
  };
  require(is_within(states, 0, log_probs.size(-1) - 1) && is_within(frames, 0, length) &&
              is_within(counts, 1, width),
          "ctc_loss: bad states");
  parallel_for(size, 32.0 * size * length * width, [&](Index i) {
    task(i, Sequence<T>{log_probs.matrix<T>(batch, i), states.data<std::int64_t>() + i * width,
                        frames.data<std::int64_t>()[i], counts.data<std::int64_t>()[i]});
  });
}

}  // namespace

Result ctc_loss(const Array& log_probs, const Array& states, const Array& frames,
                const Array& counts) {
  return with_float_type(log_probs.dtype(), [&]<class T>(T) {
    const Array out = Array::result(frames.shape(), log_probs.dtype());
    each_sequence<T>(log_probs, states, frames, counts, [&](Index i, const Sequence<T>& x) {
      Scratch scratch;
      Alignments<T> forward(x.states, 1, x.count, scratch);
      for (Index t = 0; t < x.frames; ++t) forward.read_frame(x.log_probs.from(t, 0));
      out.data<T>()[i] = T(0 - forward.likelihood());
    });
    return out;
  });
}

Result ctc_loss_backward(const Array& grad, const Array& log_probs, const Array& states,
                         const Array& frames, const Array& counts) {
  require(grad.shape() == frames.shape(), "ctc_loss_backward: bad shapes");
  return with_float_type(common_dtype(grad, log_probs), [&]<class T>(T) {
    const Array out = zeroed(Array::result(log_probs.shape(), grad.dtype())),
                scales = contiguous(grad);
    const Index length = log_probs.size(-2), classes = log_probs.size(-1);
    each_sequence<T>(log_probs, states, frames, counts, [&](Index i, const Sequence<T>& x) {
      Scratch scratch;
      Alignments<T> forward(x.states, 1, x.count, scratch);
      double* const passing = scratch.take<double>(x.frames * x.count);
      for (Index t = 0; t < x.frames; ++t) {
        forward.read_frame(x.log_probs.from(t, 0));
        std::copy_n(forward.here(), x.count, passing + t * x.count);
      }
      if (forward.likelihood() == kNever) return;

      const double scale = scales.data<T>()[i];
      Alignments<T> backward(x.states + x.count - 1, -1, x.count, scratch);
      for (Index t = x.frames - 1; t >= 0; --t) {
        // Every alignment is in one state at this frame, so the states' shares are a softmax.
        double* const shares = passing + t * x.count;
        for (Index s = 0; s < x.count; ++s) shares[s] += backward.reached()[x.count - 1 - s];
        loops<double>().softmax(shares, shares, x.count);
        T* const row = out.data<T>() + (i * length + t) * classes;
        double of_blanks = 0;
        for (Index s = 0; s < x.count; s += 2) of_blanks += shares[s];
        row[x.states[0]] -= T(scale * of_blanks);
        for (Index s = 1; s < x.count; s += 2) row[x.states[s]] -= T(scale * shares[s]);
        backward.read_frame(x.log_probs.from(t, 0));
      }
    });
    return out;
  });
}

}  // namespace sg
