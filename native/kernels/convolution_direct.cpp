// A convolution as matrix products whose left operand is never put together: it is read in place
// from a `Patch`, through tables of offsets, and the vectors run along the output channels.
#include "kernels/filter_blocks.h"
#include "kernels/stencil.h"

namespace sg {
namespace {

constexpr Index kMinArea = 64, kMaxArea = 768, kPatchBytes = 256 << 10;  // of a region
constexpr Index kMaxDepth = 640;     // of one product, so that its panel stays in the cache
constexpr Index kMaxChannels = 256;  // that a task holds at once, of inputs and of outputs

// Equal parts of `count`, of about `most` at the largest, in whole vectors where that wastes none.
Index share_in_vectors(Index count, Index most, Index lanes) {
  const Index share = even_share(count, std::max<Index>(most, 1));
  const Index rounded = round_up(share, lanes);
  return share < count && count % rounded == 0 ? rounded : share;
}

// How many cells of these channels fit in the cache.
template <class T>
Index fitting_area(const Stencil& stencil, Index per_chunk, Index width) {
  const double cell_size = stencil.source_spread() * per_chunk + stencil.target_spread() * width;
  return std::clamp(Index(kPatchBytes / sizeof(T) / cell_size), kMinArea, kMaxArea);
}

// A task takes `per_chunk` of the input channels at a time, and `width` of the output channels.
template <class T>
struct Plan {
  const Convolution<T>& conv;
  const Stencil& stencil;
  Index per_chunk, width, area, images_per_word = 1;

  const Index chunks = ceil_div(conv.inputs, per_chunk), parts = ceil_div(conv.outputs, width);
  const Tiling regions{stencil.source, conv.batch, area, images_per_word};
  const Patch<T> source{
      stencil.source, regions.whole(),
      per_chunk < 8 ? per_chunk : Patch<T>::pitch_for(per_chunk, conv.table.lanes)};
  const Patch<T> target{stencil.target, regions.whole(),
                        Patch<T>::pitch_for(width, conv.table.lanes)};
  const Phases phases{target};

  Index inputs_in(Index chunk) const {
    return std::min(per_chunk, conv.inputs - chunk * per_chunk);
  }
  Index outputs_in(Index part) const { return std::min(width, conv.outputs - part * width); }

  // The channels that the last chunk lacks are zero.
  void fill_source(const T* images, Index group, Index chunk, const Region& region,
                   T* patch) const {
    const Index count = inputs_in(chunk);
    source.fill(conv.sources(images, group, chunk * per_chunk, count), region, patch,
                count < per_chunk);
  }

  // Where in the source each term of the sums is, in words of this many channels.
  Sizes offsets(Index terms) const {
    Sizes found;
    found.reserve(phases.taps.size() * per_chunk / terms);
    for (Index tap : phases.taps) {
      const Index first = source.taps()[tap] / terms;
      for (Index word = 0; word < per_chunk / terms; ++word) found.push_back(first + word);
    }
    return found;
  }

  // The places of the taps of a phase that a slice of cells needs. Where a volume is shallow, much
  // of the kernel lies in the padding.
  std::pair<Index, Index> needed(Index phase, Index slice) const {
    const Sweep& z = stencil.source.z;
    const auto is_padding = [&](Index place) {
      const Index tap = phases.taps[place] / (conv.geometry.taps() / z.taps());
      const Index input = slice * z.stride + z.offsets[tap];
      return input < 0 || input >= z.inputs;
    };
    Index first = phases.starts[phase], end = phases.starts[phase + 1];
    while (z.taps() > 1 && first < end && is_padding(first)) ++first;
    while (z.taps() > 1 && first < end && is_padding(end - 1)) --end;
    return {first, end};
  }
};

// The products of a region: each adds what one chunk of the inputs gives to one panel of the
// outputs.
template <class T>
class RegionProducts {
 public:
  explicit RegionProducts(const Plan<T>& plan) : plan_(plan), cells_(plan.source.cells()) {
    if (table_.terms == 1) return;
    for (Index& cell : cells_) cell /= table_.terms;
  }

  // The sums start from what `target` holds if they continue, and else from the bias.
  void add(const Region& region, const T* source, Panels<T> filters, Index width, const T* bias,
           bool continues, T* target, const Upcoming<T>& next) const {
    const Tile& tile = region.tile;
    const Index layer = tile.rows * tile.columns, layers = region.images * tile.slices;
    const Index words = plan_.per_chunk / table_.terms, pitch = plan_.target.pitch();
    for (Index phase = 0; phase < plan_.phases.count(); ++phase) {
      const auto needed = [&](Index k) {
        return plan_.needed(phase, tile.front + k % tile.slices);
      };
      for (Index k = 0, end = 1; k < layers; k = end++) {
        const auto places = needed(k);
        while (end < layers && needed(end) == places) ++end;
        const Index first = places.first * words, depth = places.second * words - first;
        const Rows<T> c{target + phase * plan_.target.phase_size() + k * layer * pitch, pitch};
        table_.gathered_product(
            {source, &cells_[k * layer], offsets_.data() + first, (end - k) * layer, depth},
            {filters.data + first * filters.pitch, filters.pitch, 0}, width,
            continues ? Matrix<T>{c.data, pitch, 1} : Matrix<T>{bias, 0, 1}, c,
            phase || k ? Upcoming<T>{} : next);
      }
    }
  }

 private:
  const Plan<T>& plan_;
  const Products<T>& table_ = plan_.conv.table;
  const Sizes offsets_ = plan_.offsets(table_.terms);
  Sizes cells_;
};

}  // namespace

template <class T>
bool DirectConvolution<T>::apply(const Convolution<T>& conv, const Operands<T>& operands) {
  const Products<T>& table = conv.table;
  const Index terms = table.terms, taps = conv.geometry.taps(), columns = table.tile_columns;
  const Index per_chunk = round_up(
      share_in_vectors(conv.inputs, std::min(kMaxDepth * terms / taps, kMaxChannels), table.lanes),
      terms);
  // Regions are shared out among the threads, or where they would be small the output channels.
  const Stencil stencil(conv.geometry, conv.is_transposed);
  const Index cells = conv.batch * conv.groups * stencil.source.output_count(),
              threads = thread_count();
  const Index smallest =
      std::clamp(cells * ceil_div(conv.outputs, columns) / threads, kMinArea / 2, 4 * kMinArea);
  const Index area = std::max(cells / (4 * threads), smallest);
  const Index parts =
      std::max(ceil_div(conv.outputs, kMaxChannels), ceil_div(2 * threads, ceil_div(cells, area)));
  const Index width = std::min(conv.outputs, round_up(ceil_div(conv.outputs, parts), columns));
  const Plan<T> plan{conv, stencil, per_chunk, width,
                     std::min(area, fitting_area<T>(stencil, per_chunk, width))};
  const RegionProducts<T> products(plan);
  const Index count = plan.regions.count();

  const Index pitch = FilterBlocks<T>::pitch_for(conv);
  const FilterPatch<T> patch(plan.phases.order, per_chunk, pitch);
  const FilterBlocks<T> blocks(
      conv, operands.weight, per_chunk, patch.size() / terms, count == 1,
      [&](Matrix<T> filters, Index inputs, Index outputs, T* block) {
        Scratch scratch;
        T* const plain = terms == 1 && count == 1 ? block : scratch.take<T>(patch.size());
        patch.fill(filters, inputs, outputs, plain);
        table.pair_rows({plain, pitch, 1}, taps * per_chunk, round_up(outputs, table.lanes),
                        {block, pitch});
      });

  const Index total = conv.groups * plan.parts * count;
  parallel_ranges(total, Index(conv.work() / total), [&](Index begin, Index end) {
    Scratch scratch;
    T* const source = scratch.take<T>(plan.source.size());
    T* const target = scratch.take<T>(plan.target.size());
    T* const room = scratch.take<T>(blocks.room());
    for (Index task = begin; task < end; ++task) {
      const Region region = plan.regions[task % count];
      const Index part = task / count % plan.parts, group = task / count / plan.parts;
      const Index first = part * plan.width, outputs = plan.outputs_in(part);
      const T* const bias = operands.bias ? operands.bias + group * conv.outputs + first : nullptr;
      for (Index chunk = 0; chunk < plan.chunks; ++chunk) {
        plan.fill_source(operands.source, group, chunk, region, source);
        table.pair_neighbours(source, plan.source.size());
        for (Index j = 0; j < outputs; j += columns) {
          const Index next = j + columns < outputs
                                 ? blocks.number(group, first + j + columns, chunk)
                                 : blocks.number(group, first, chunk + 1);
          products.add(region, source,
                       {blocks.get(blocks.number(group, first + j, chunk), room), pitch, 0},
                       std::min(columns, outputs - j), bias ? bias + j : nullptr, chunk > 0,
                       target + j, blocks.prefetch_range(next));
        }
      }
      plan.target.drain(target, region,
                        conv.targets(operands.target.template data<T>(), group, first, outputs),
                        operands.epilogue.on(outputs));
    }
  });
  return true;
}

template <class T>
bool DirectConvolution<T>::differentiate(const Convolution<T>& conv,
                                         const WeightOperands<T>& operands) {
  const Products<T>& table = conv.table;
  const Index taps = conv.geometry.taps();
  const Stencil stencil(conv.geometry, false);
  const BlockSize usual{
      share_in_vectors(conv.inputs, std::min(kMaxDepth / taps, kMaxChannels) / 2, table.lanes),
      std::min(conv.outputs, kMaxChannels / 2)};
  const Index area = std::min(fitting_area<T>(stencil, usual.inputs, usual.outputs), kMaxArea / 2);
  const Index regions = Tiling(stencil.source, conv.batch, area, table.terms).count();
  const Index parts = batch_parts(conv, usual.count(conv), regions);
  const BlockSize size = usual.for_threads(conv, parts);
  const Index per_chunk = size.inputs;
  const Plan<T> plan{conv, stencil, per_chunk, size.outputs, area, table.terms};
  const Index pitch = plan.target.pitch();
  const FilterPatch<T> filters(plan.phases.order, per_chunk, pitch);
  const Sizes offsets = plan.offsets(1);

  const auto sum = [&](Index block, Index begin, Index end, T* weight) {
    const Index part = block % plan.parts, chunk = block / plan.parts % plan.chunks;
    const Index group = block / plan.parts / plan.chunks;
    const Index first = part * plan.width, outputs = plan.outputs_in(part);
    Scratch scratch;
    T* const source = scratch.take<T>(plan.source.size());
    T* const grad = scratch.take<T>(plan.target.size());
    T* const sums = scratch.take<T>(filters.size());
    for (Index i = begin; i < end; ++i) {
      const Region region = plan.regions[i];
      plan.fill_source(operands.source, group, chunk, region, source);
      plan.target.fill(conv.targets(operands.grad, group, first, outputs), region, grad);
      plan.source.pair_images(table, region, source);
      plan.target.pair_images(table, region, grad);
      const Index depth = ceil_div(region.images, table.terms) * region.tile.count();
      table.gathered_product(
          {source, offsets.data(), plan.source.cells().data(), taps * per_chunk, depth},
          {grad, pitch, table.tile_columns}, outputs, {i > begin ? sums : nullptr, pitch, 1},
          {sums, pitch}, {});
    }
    filters.drain(sums, plan.inputs_in(chunk), outputs,
                  conv.filter_rows(weight, group, chunk * per_chunk, first));
  };
  sum_over_regions(conv, size.count(conv), regions, parts, operands.weight, sum);
  return true;
}

template struct DirectConvolution<float>;
template struct DirectConvolution<double>;

}  // namespace sg
