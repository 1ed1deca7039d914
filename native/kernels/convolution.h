// What the algorithms of convolution share. `convolution.cpp` chooses among them.
#pragma once

#include <bit>
#include <numeric>

#include "kernels/epilogue.h"
#include "kernels/tiling.h"
#include "simd/product_table.h"

namespace sg {

// From `inputs` to `outputs` channels in each group. Arrays are contiguous. A transposed one reads
// the outputs of the geometry, and writes its inputs.
template <class T>
struct Convolution {
  const Products<T>& table;
  const Geometry& geometry;
  Index batch, groups, inputs, outputs;
  bool is_transposed = false;

  Index source_area() const {
    return is_transposed ? geometry.output_count() : geometry.input_count();
  }
  Index target_area() const {
    return is_transposed ? geometry.input_count() : geometry.output_count();
  }
  Index weight_count() const { return groups * inputs * outputs * geometry.taps(); }
  double work() const {
    return double(batch) * groups * inputs * geometry.taps() * geometry.output_count() *
           (0.2 + outputs / 12.0);
  }

  // `count` channels of a group, from `first` on.
  Channels<const T> sources(const T* images, Index group, Index first, Index count) const {
    return {images + (group * inputs + first) * source_area(), count,
            groups * inputs * source_area()};
  }
  template <class Element>
  Channels<Element> targets(Element* images, Index group, Index first, Index count) const {
    return {images + (group * outputs + first) * target_area(), count,
            groups * outputs * target_area()};
  }

  // A row for each output, of a convolution that is not transposed.
  Rows<T> filter_rows(T* weight, Index group, Index input, Index output) const {
    const Index taps = geometry.taps();
    return {weight + ((group * outputs + output) * inputs + input) * taps, inputs * taps};
  }

  // Element (input, output) is the first tap of that filter.
  Matrix<T> filters(const T* weight, Index group) const {
    const Index taps = geometry.taps();
    weight += group * inputs * outputs * taps;
    return is_transposed ? Matrix<T>{weight, outputs * taps, taps}
                         : Matrix<T>{weight, taps, inputs * taps};
  }
};

template <class T>
struct Operands {
  const T *source, *weight, *bias;  // the last may be null
  const Array& target;
  const Epilogue<T>& epilogue;
};

// For the gradient of the weight: the convolution's input, and the gradient of its output.
template <class T>
struct WeightOperands {
  const T *source, *grad;
  const Array& weight;
};

// In how many parts the regions are summed for the weight's gradient: several, where the sums are
// long or the weight has few `blocks` for tasks to compute apart. This decides the rounding, so it
// must not follow from the number of threads.
template <class T>
Index batch_parts(const Convolution<T>& conv, Index blocks, Index regions) {
  constexpr Index kEnoughTasks = 16, kShortestPart = 512;  // the second is in outputs
  const Index worthwhile = conv.batch * conv.geometry.output_count() / kShortestPart;
  const Index wanted = std::bit_floor(std::size_t(std::min(worthwhile, kEnoughTasks / blocks)));
  return std::clamp(wanted, ceil_div(regions, kLongestSum), regions);
}

// Calls sum(block, first region, end, a weight to write) for each block and part, and adds the
// parts.
template <class T, class Sum>
void sum_over_regions(const Convolution<T>& conv, Index blocks, Index regions, Index parts,
                      const Array& weight, const Sum& sum) {
  const Array partial = parts == 1 ? weight : Array::empty({parts, weight.count()}, weight.dtype());
  parallel_for(parts * blocks, conv.work(), [&](Index task) {
    const Index part = task / blocks;
    sum(task % blocks, regions * part / parts, regions * (part + 1) / parts,
        partial.data<T>() + part * weight.count());
  });
  if (parts > 1) sum_parts(partial, weight);
}

template <class T, class Sum>
void sum_over_regions(const Convolution<T>& conv, Index blocks, Index regions, const Array& weight,
                      const Sum& sum) {
  sum_over_regions(conv, blocks, regions, batch_parts(conv, blocks, regions), weight, sum);
}

// The input and output channels of a block of the weight's gradient.
struct BlockSize {
  Index inputs, outputs;

  template <class T>
  Index count(const Convolution<T>& conv) const {
    return conv.groups * ceil_div(conv.inputs, inputs) * ceil_div(conv.outputs, outputs);
  }

  // Halved until each thread has a task. Smaller blocks copy the images more often.
  template <class T>
  BlockSize for_threads(const Convolution<T>& conv, Index parts) const {
    BlockSize size = *this;
    const Index lanes = conv.table.lanes;
    while (conv.work() >= kParallelWork && size.count(conv) * parts < thread_count()) {
      Index& larger = size.outputs > size.inputs ? size.outputs : size.inputs;
      if (larger <= lanes) break;
      larger = round_up(ceil_div(larger, 2), lanes);
    }
    return size;
  }
};

// Each algorithm is in the file of its name, and gives false for a case that it leaves to the next.
#define SG_CONVOLUTION(Name)                                                    \
  template <class T>                                                            \
  struct Name {                                                                 \
    static bool apply(const Convolution<T>&, const Operands<T>&);               \
    static bool differentiate(const Convolution<T>&, const WeightOperands<T>&); \
  }

SG_CONVOLUTION(PointwiseConvolution);
SG_CONVOLUTION(DepthwiseConvolution);
SG_CONVOLUTION(NarrowConvolution);
SG_CONVOLUTION(WinogradConvolution);
SG_CONVOLUTION(DirectConvolution);

#undef SG_CONVOLUTION

}  // namespace sg
