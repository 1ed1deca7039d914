// Compiled once for each instruction set, with SG_ISA as its name.
#include "simd/bags.h"
#include "simd/blend.h"
#include "simd/ctc.h"
#include "simd/distance.h"
#include "simd/elementwise.h"
#include "simd/elimination.h"
#include "simd/norm.h"
#include "simd/optimizers.h"
#include "simd/recurrent.h"
#include "simd/sampling.h"
#include "simd/softmax.h"
#include "simd/window.h"

namespace sg::SG_ISA {

template <class T>
Loops<T> make_loops() {
  return {
      .elementwise = elementwise_loops<T>(),
      .dropout = dropout<T>,
      .add_into = add_into<T>,
      .copy = copy<T>,
      .from_truth = from_truth<T>,
      .to_truth = to_truth<T>,
      .sum = kReduction<T, Sum>,
      .max = kReduction<T, Max>,
      .min = kReduction<T, Min>,
      .sum_sizes = kReduction<T, SumSizes>,
      .sum_squares = kReduction<T, SumSquares>,
      .sum_of_squares = sum_of_squares<T>,
      .eliminate = eliminate<T>,
      .correlate = correlate<T>,
      .plane_dot = plane_dot<T>,
      .pool = pool<T>,
      .largest = largest<T>,
      .blend = blend<T>,
      .locate = Sample<T>::locate,
      .read_taps = Sample<T>::read,
      .spread_taps = Sample<T>::spread,
      .differentiate_taps = Sample<T>::differentiate,
      .distances = Distance<T>::row,
      .distances_backward = Distance<T>::row_backward,
      .ctc_step = ctc_step<T>,
      .softmax = Softmax<T>::probabilities,
      .log_softmax = Softmax<T>::logarithms,
      .softmax_backward = Softmax<T>::probabilities_backward,
      .log_softmax_backward = Softmax<T>::logarithms_backward,
      .cross_entropy = Softmax<T>::cross_entropy,
      .cross_entropy_backward = Softmax<T>::cross_entropy_backward,
      .moments = Norm<T>::moments,
      .normalise = Norm<T>::forward,
      .normalise_backward = Norm<T>::backward,
      .normalise_given = Norm<T>::given,
      .lstm = {Lstm<T>::forward, Lstm<T>::backward},
      .gru = {Gru<T>::forward, Gru<T>::backward},
      .tanh_rnn = {Rnn<T, false>::forward, Rnn<T, false>::backward},
      .relu_rnn = {Rnn<T, true>::forward, Rnn<T, true>::backward},
      .bag_sum = Bags<T>::sum,
      .bag_max = Bags<T>::max,
      .sgd = sgd<T>,
      .adam = adam<T>,
      .rmsprop = rmsprop<T>,
      .adagrad = adagrad<T>,
  };
}

// A function, so that no code of this instruction set runs before the CPU is known to have it.
const Table& table() {
  static const Table table = {make_loops<float>(), make_loops<double>()};
  return table;
}

}  // namespace sg::SG_ISA
