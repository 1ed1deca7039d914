// A convolution in which each channel has a filter of its own. A task takes one vector of channels.
#include "kernels/stencil.h"

namespace sg {
namespace {

constexpr Index kPositions = 3072;  // of a patch, roughly

template <class T>
bool takes(const Convolution<T>& conv) {
  return conv.inputs == 1 && conv.outputs == 1 && 2 * conv.groups >= conv.table.lanes;
}

template <class T>
struct Plan {
  const Convolution<T>& conv;

  const Index lanes = conv.table.lanes, blocks = ceil_div(conv.groups, lanes);
  const Stencil stencil{conv.geometry, conv.is_transposed};
  const Tiling regions{stencil.source, conv.batch,
                       std::max<Index>(Index(kPositions / stencil.spread()), 64)};
  const Patch<T> source{stencil.source, regions.whole(), lanes};
  const Patch<T> target{stencil.target, regions.whole(), lanes};
  const Phases phases{target};
  const FilterPatch<T> filters{phases.order, 1, lanes};

  Index channels_in(Index block) const { return std::min(lanes, conv.groups - block * lanes); }
};

}  // namespace

template <class T>
bool DepthwiseConvolution<T>::apply(const Convolution<T>& conv, const Operands<T>& operands) {
  if (!takes(conv)) return false;
  const Plan<T> plan{conv};
  const Index taps = conv.geometry.taps(), lanes = plan.lanes,
              tasks = plan.regions.count() * plan.blocks;
  Sizes offsets;
  for (Index tap : plan.phases.taps) offsets.push_back(plan.source.taps()[tap]);

  parallel_ranges(tasks, Index(conv.work() / tasks), [&](Index begin, Index end) {
    Scratch scratch;
    T* const source = scratch.take<T>(plan.source.size());
    T* const target = scratch.take<T>(plan.target.size());
    T* const weights = scratch.take<T>(plan.filters.size());
    T* const bias = scratch.take<T>(lanes);
    for (Index task = begin; task < end; ++task) {
      const Region region = plan.regions[task / plan.blocks];
      const Index block = task % plan.blocks, channels = plan.channels_in(block);
      plan.filters.fill({operands.weight + block * lanes * taps, taps, taps}, 1, channels, weights);
      std::fill_n(bias, lanes, T(0));
      if (operands.bias) std::copy_n(operands.bias + block * lanes, channels, bias);
      plan.source.fill(conv.sources(operands.source, block * lanes, 0, channels), region, source);
      for (Index phase = 0; phase < plan.phases.count(); ++phase) {
        const Index first = plan.phases.starts[phase],
                    count = plan.phases.starts[phase + 1] - first;
        conv.table.depthwise(
            {source, plan.source.cells().data(), offsets.data() + first, region.count(), count},
            weights + first * lanes, bias, 0, target + phase * plan.target.phase_size(), 0);
      }
      plan.target.drain(
          target, region,
          conv.targets(operands.target.template data<T>(), block * lanes, 0, channels),
          operands.epilogue.on(channels));
    }
  });
  return true;
}

template <class T>
bool DepthwiseConvolution<T>::differentiate(const Convolution<T>& conv,
                                            const WeightOperands<T>& operands) {
  if (!takes(conv)) return false;
  const Plan<T> plan{conv};
  const Index taps = conv.geometry.taps(), lanes = plan.lanes;
  const auto sum = [&](Index block, Index begin, Index end, T* weight) {
    Scratch scratch;
    T* const source = scratch.take<T>(plan.source.size());
    T* const grad = scratch.take<T>(plan.target.size());
    const Index channels = plan.channels_in(block);
    T* const sums = scratch.take<T>(plan.filters.size());
    std::fill_n(sums, plan.filters.size(), T(0));
    for (Index i = begin; i < end; ++i) {
      const Region region = plan.regions[i];
      plan.source.fill(conv.sources(operands.source, block * lanes, 0, channels), region, source);
      plan.target.fill(conv.targets(operands.grad, block * lanes, 0, channels), region, grad);
      for (Index cell = 0; cell < region.count(); cell += kLongestSum) {
        conv.table.depthwise({source, plan.source.taps().data(), &plan.source.cells()[cell], taps,
                              std::min(kLongestSum, region.count() - cell)},
                             grad + cell * lanes, sums, lanes, sums, 0);
      }
    }
    plan.filters.drain(sums, 1, channels, conv.filter_rows(weight, block * lanes, 0, 0));
  };
  sum_over_regions(conv, plan.blocks, plan.regions.count(), operands.weight, sum);
  return true;
}

template struct DepthwiseConvolution<float>;
template struct DepthwiseConvolution<double>;

}  // namespace sg
