// Compiled once for each instruction set, with SG_ISA as its name.
#include "simd/elementwise.h"
#include "simd/optimizers.h"
#include "simd/product.h"
#include "simd/reduce.h"
#include "simd/softmax.h"

namespace sg::SG_ISA {

template <class T>
Loops<T> make_loops() {
  return {
      elementwise_loops<T>(),
      kReduction<T, Sum>,
      kReduction<T, Max>,
      kReduction<T, Min>,
      Gemm<T>::kRows,
      Gemm<T>::kColumns,
      Gemm<T>::run,
      Softmax<T>::probabilities,
      Softmax<T>::logarithms,
      Softmax<T>::cross_entropy,
      Softmax<T>::cross_entropy_backward,
      sgd<T>,
      adam<T>,
  };
}

// A function, so that no code of this instruction set runs before the CPU is known to have it.
const Table& table() {
  static const Table table = {make_loops<float>(), make_loops<double>()};
  return table;
}

}  // namespace sg::SG_ISA
