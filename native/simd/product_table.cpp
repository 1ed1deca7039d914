// Compiled once for each instruction set, with SG_ISA as its name. With SG_BF16 it is compiled
// again, and its products then round their operands: see `terms.h`.
#include "simd/attention.h"
#include "simd/channels.h"
#include "simd/depthwise.h"
#include "simd/thin_product.h"
#include "simd/winograd.h"

namespace sg::SG_ISA {

// A function, so that no code of this instruction set runs before the CPU is known to have it.
template <class T>
const Products<T>& products() {
  static const Products<T> table = {
      .terms = kTerms,
      .pair_rows = pair_rows<T>,
      .pair_neighbours = pair_neighbours<T>,
      .lanes = kLanes<T>,
      .tile_rows = Tile<T>::kRows,
      .tile_columns = Tile<T>::kColumns,
      .block_columns = Gemm<T>::kWidth,
      .plain = {Gemm<T>::run, ThinProduct<T>::run, copy<T>},
      .bf16 = {Gemm<float>::run, ThinProduct<float, Bf16>::run, widen},
      .f16 = {Gemm<float>::run, ThinProduct<float, F16>::run, widen},
      .packed_size = packed_size<T>,
      .pack = pack<T, T>,
      .packed_product = Gemm<T>::multiply,
      .gathered_product = Gemm<T>::gathered,
      .to_channels_last = to_channels_last<T>,
      .to_channels_first = to_channels_first<T>,
      .depthwise = depthwise<T>,
      .depthwise_extreme = depthwise_extreme<T>,
      .winograd_inputs = Winograd<T>::inputs,
      .winograd_filters = Winograd<T>::filters,
      .winograd_outputs = Winograd<T>::outputs,
      .winograd_output_gradients = Winograd<T>::output_gradients,
      .winograd_filter_gradients = Winograd<T>::filter_gradients,
      .attention_scratch = Attention<T>::scratch_size,
      .attention = Attention<T>::forward,
      .attention_backward = Attention<T>::backward,
  };
  return table;
}

template const Products<float>& products();
#if !defined(SG_BF16)
template const Products<double>& products();
#endif

}  // namespace sg::SG_ISA
