// A 3x3 convolution of stride 1 by Winograd's algorithm: see `simd/winograd.h`. A cell is 2x2
// outputs, and each of the 16 points of the transformed cells is one matrix product.
//
// The transforms subtract, so an infinity would become a NaN. A result that is not finite is
// therefore left to the direct algorithm.
#include <atomic>

#include "kernels/filter_blocks.h"
#include "kernels/patch.h"

namespace sg {
namespace {

constexpr Index kPoints = 16, kFewestChannels = 16;
constexpr double kLeastWork = 256 << 10;  // below which transforming the filters does not pay
constexpr Index kBiasPoint = 5;           // what is added to it is added to all four outputs
constexpr Index kCells = 48, kGradientCells = 128;  // in one product
constexpr Index kPatchBytes = 256 << 10;

template <class T>
bool takes(const Convolution<T>& conv) {
  const auto fits = [](const Sweep& s) {
    return s.stride == 1 && s.taps() == 3 && s.offsets[1] == s.offsets[0] + 1 &&
           std::min(s.inputs, s.outputs) >= 4;
  };
  const Geometry& geometry = conv.geometry;
  const Sweep& z = geometry.z;
  return fits(geometry.y) && fits(geometry.x) && z.inputs * z.outputs == 1 &&
         z.offsets == Sizes{0} && std::min(conv.inputs, conv.outputs) >= kFewestChannels &&
         conv.batch * geometry.output_count() >= 32 && conv.work() >= kLeastWork;
}

// The squares of this side that the cells read or write: 4 for the source, and 2 for the target.
template <class T>
Geometry squares(const Convolution<T>& conv, Index side) {
  const auto along = [&](const Sweep& s) {
    const Index sources = conv.is_transposed ? s.outputs : s.inputs;
    const Index targets = conv.is_transposed ? s.inputs : s.outputs;
    const Index first = conv.is_transposed ? -s.offsets[2] : s.offsets[0];
    Sweep sweep{side == 4 ? sources : targets, ceil_div(targets, 2), 2, Sizes(side)};
    std::iota(sweep.offsets.begin(), sweep.offsets.end(), side == 4 ? first : 0);
    return sweep;
  };
  return {conv.geometry.z, along(conv.geometry.y), along(conv.geometry.x)};
}

// Matrices that are stored one after another, a cache line apart, so that the same element of each
// is in another cache set.
template <class T>
class Stack {
 public:
  Stack(Index count, Index rows, Index pitch, Index gap = kAlignment / sizeof(T))
      : pitch_(pitch), step_(rows * pitch + gap), rows_(rows), matrices_(count) {
    for (Index i = 0; i < rows; ++i) rows_[i] = i * pitch;
    for (Index i = 0; i < count; ++i) matrices_[i] = i * step_;
  }

  Index size() const { return Index(matrices_.size()) * step_; }
  Rows<T> at(T* data, Index point) const { return {data + point * step_, pitch_}; }
  Gathered<T> read(const T* data, Index rows) const {
    return {data, rows_.data(), matrices_.data(), rows};
  }
  Scattered<T> write(T* data) const { return {data, rows_.data(), matrices_.data()}; }

 private:
  Index pitch_, step_;
  Sizes rows_, matrices_;
};

// Patches of `inputs` and of `outputs` channels, for regions of up to `area` cells.
template <class T>
struct Plan {
  const Convolution<T>& conv;
  Index inputs, outputs, area;

  const Geometry sources = squares(conv, 4), targets = squares(conv, 2);
  const Tiling regions{sources, conv.batch, area};
  const Patch<T> source{sources, regions.whole(), Patch<T>::pitch_for(inputs, conv.table.lanes)};
  const Patch<T> target{targets, regions.whole(), Patch<T>::pitch_for(outputs, conv.table.lanes)};
};

template <class T>
Index cell_count(const Convolution<T>& conv) {
  return conv.batch * squares(conv, 2).output_count();
}

Sizes tap_order(bool is_flipped) {
  return is_flipped ? Sizes{8, 7, 6, 5, 4, 3, 2, 1, 0} : Sizes{0, 1, 2, 3, 4, 5, 6, 7, 8};
}

// Transforms a block of filters, a few inputs at a time, which stay in the L1 cache.
template <class T>
class FilterTransform {
 public:
  FilterTransform(const Convolution<T>& conv, const Stack<T>& block, Index pitch)
      : table_(conv.table),
        block_(block),
        patch_(tap_order(conv.is_transposed), kFew, pitch),
        taps_(9, kFew, pitch, 0) {}

  void operator()(Matrix<T> filters, Index inputs, Index outputs, T* block) const {
    const Index width = round_up(outputs, table_.lanes);
    Scratch scratch;
    T* const plain = scratch.take<T>(patch_.size());
    for (Index c = 0; c < inputs; c += kFew) {
      const Index count = std::min(kFew, inputs - c);
      patch_.fill(filters.from(c, 0), count, outputs, plain);
      table_.winograd_filters(taps_.read(plain, count),
                              block_.write(block_.at(block, 0).from(c, 0).data), width);
    }
    for (Index point = 0; point < kPoints; ++point) {
      const Rows<T> rows = block_.at(block, point);
      table_.pair_rows({rows.data, rows.stride, 1}, inputs, width, rows);
    }
  }

 private:
  static constexpr Index kFew = 16;

  const Products<T>& table_;
  const Stack<T>& block_;
  FilterPatch<T> patch_;
  Stack<T> taps_;
};

// The part of its rows to fetch during the product of one point.
template <class T>
Upcoming<T> share_of(const Upcoming<T>& whole, Index point) {
  const Index first = whole.rows * point / kPoints;
  return {whole.matrix.from(first, 0), whole.rows * (point + 1) / kPoints - first, whole.columns};
}

}  // namespace

template <class T>
bool WinogradConvolution<T>::apply(const Convolution<T>& conv, const Operands<T>& operands) {
  // A filter with a zero is probably masked. What the mask hides must not show even in the
  // rounding.
  if (!takes(conv) || std::count(operands.weight, operands.weight + 9, T(0))) return false;
  const Products<T>& table = conv.table;
  const Index columns = table.tile_columns, cells = cell_count(conv);
  const bool has_few_cells = cells <= 64;
  const Index per_chunk = even_share(conv.inputs, has_few_cells ? 64 : 128),
              chunks = ceil_div(conv.inputs, per_chunk);
  const Index pitch = FilterBlocks<T>::pitch_for(conv);
  const Stack<T> points(kPoints, per_chunk, pitch);
  const FilterBlocks<T> filters(conv, operands.weight, per_chunk, points.size(), has_few_cells,
                                FilterTransform<T>(conv, points, pitch));

  // Regions are shared out among the threads, or where they would be small the output channels.
  const Index threads = thread_count(), all_panels = ceil_div(conv.outputs, columns);
  const Index fitting = kPatchBytes / sizeof(T) / 4 / (conv.inputs + conv.outputs);
  const Index smallest = std::clamp(cells * all_panels / threads, kCells / 4, kCells);
  const Index area =
      has_few_cells ? cells : std::max(smallest, std::min(fitting, ceil_div(cells, 4 * threads)));
  const Index panels = ceil_div(all_panels, ceil_div(threads, ceil_div(cells, area) * conv.groups));
  const Plan<T> plan{conv, conv.inputs, std::min(conv.outputs, panels * columns), area};
  const Index count = plan.regions.count(), parts = ceil_div(all_panels, panels);
  const Index most = has_few_cells ? cells : kCells;
  const Stack<T> inputs(kPoints, most, plan.source.pitch()),
      sums(kPoints, most, std::min(columns, plan.target.pitch()));

  std::atomic<bool> is_finite = true;
  parallel_for(conv.groups * parts * count, conv.work(), [&](Index task) {
    const Region region = plan.regions[task % count];
    const Index group = task / count / parts, first = task / count % parts * plan.outputs;
    const Index outputs = std::min(plan.outputs, conv.outputs - first);
    Scratch scratch;
    T* const source = scratch.take<T>(plan.source.size());
    T* const target = scratch.take<T>(plan.target.size());
    T* const transformed = scratch.take<T>(inputs.size());
    T* const products = scratch.take<T>(sums.size());
    T* const room = scratch.take<T>(filters.room());
    T* const bias = scratch.take<T>(plan.target.pitch());
    std::fill_n(bias, plan.target.pitch(), T(0));
    if (operands.bias) std::copy_n(operands.bias + group * conv.outputs + first, outputs, bias);

    plan.source.fill(conv.sources(operands.source, group, 0, conv.inputs), region, source);
    const Index share = even_share(region.count(), most);
    for (Index cell = 0; cell < region.count(); cell += share) {
      const Index rows = std::min(share, region.count() - cell);
      table.winograd_inputs({source, &plan.source.cells()[cell], plan.source.taps().data(), rows},
                            inputs.write(transformed), conv.inputs);
      for (Index j = 0; j < outputs; j += columns) {
        const Index width = std::min(columns, round_up(outputs - j, table.lanes));
        for (Index chunk = 0; chunk < chunks; ++chunk) {
          const Index number = filters.number(group, first + j, chunk);
          T* const block = filters.get(number, room);
          const Upcoming<T> next = filters.prefetch_range(number + 1);
          for (Index point = 0; point < kPoints; ++point) {
            const Rows<T> a = inputs.at(transformed, point).from(0, chunk * per_chunk),
                          c = sums.at(products, point);
            const Matrix<T> start = chunk
                                        ? Matrix<T>{c.data, c.stride, 1}
                                        : Matrix<T>{point == kBiasPoint ? bias + j : nullptr, 0, 1};
            table.packed_product(
                {a.data, a.stride, 1}, rows, std::min(per_chunk, conv.inputs - chunk * per_chunk),
                {points.at(block, point).data, pitch, 0}, width, start, c, share_of(next, point));
          }
        }
        if (!table.winograd_outputs(
                sums.read(products, rows),
                {target + j, &plan.target.cells()[cell], plan.target.taps().data()}, width))
          is_finite = false;
      }
    }
    plan.target.drain(target, region,
                      conv.targets(operands.target.template data<T>(), group, first, outputs),
                      operands.epilogue.on(outputs));
  });
  return is_finite;
}

template <class T>
bool WinogradConvolution<T>::differentiate(const Convolution<T>& conv,
                                           const WeightOperands<T>& operands) {
  if (!takes(conv)) return false;
  const Products<T>& table = conv.table;
  constexpr Index most = kGradientCells, kSide = 64;
  const BlockSize usual{std::min(conv.inputs, kSide), std::min(conv.outputs, kSide)};
  const Index regions = Tiling(squares(conv, 2), conv.batch, 2 * most).count();
  const Index parts = batch_parts(conv, usual.count(conv), regions);
  const BlockSize size = usual.for_threads(conv, parts);
  const Plan<T> plan{conv, size.inputs, size.outputs, 2 * most};
  const Index down = ceil_div(conv.inputs, plan.inputs),
              across = ceil_div(conv.outputs, plan.outputs);
  const Index pitch = round_up(plan.outputs, table.lanes);
  const Stack<T> inputs(kPoints, most, plan.source.pitch()), grads(kPoints, most, pitch);
  const Stack<T> sums(kPoints, plan.inputs, pitch), taps(9, plan.inputs, pitch, 0);
  const FilterPatch<T> filters(tap_order(false), plan.inputs, pitch);

  std::atomic<bool> is_finite = true;
  const auto sum = [&](Index block, Index begin, Index end, T* weight) {
    const Index group = block / across / down;
    const Index input = block / across % down * plan.inputs, output = block % across * plan.outputs;
    const Index height = std::min(plan.inputs, conv.inputs - input);
    const Index outputs = std::min(plan.outputs, conv.outputs - output);
    const Index width = round_up(outputs, table.lanes);
    Scratch scratch;
    T* const source = scratch.take<T>(plan.source.size());
    T* const grad = scratch.take<T>(plan.target.size());
    T* const left = scratch.take<T>(inputs.size());
    T* const right = scratch.take<T>(grads.size());
    T* const totals = scratch.take<T>(sums.size());
    T* const plain = scratch.take<T>(taps.size());

    for (Index i = begin; i < end; ++i) {
      const Region region = plan.regions[i];
      plan.source.fill(conv.sources(operands.source, group, input, height), region, source);
      plan.target.fill(conv.targets(operands.grad, group, output, outputs), region, grad);
      const Index share = even_share(region.count(), most);
      for (Index cell = 0; cell < region.count(); cell += share) {
        const Index depth = std::min(share, region.count() - cell);
        table.winograd_inputs(
            {source, &plan.source.cells()[cell], plan.source.taps().data(), depth},
            inputs.write(left), height);
        table.winograd_output_gradients(
            {grad, &plan.target.cells()[cell], plan.target.taps().data(), depth},
            grads.write(right), width);
        for (Index point = 0; point < kPoints; ++point) {
          const Rows<T> a = inputs.at(left, point), b = grads.at(right, point),
                        c = sums.at(totals, point);
          table.pair_rows({b.data, pitch, 1}, depth, width, b);
          table.packed_product({a.data, 1, a.stride}, height, depth,
                               {b.data, pitch, table.tile_columns}, width,
                               {i > begin || cell ? c.data : nullptr, pitch, 1}, c, {});
        }
      }
    }
    if (!table.winograd_filter_gradients(sums.read(totals, height), taps.write(plain), width))
      is_finite = false;
    filters.drain(plain, height, outputs, conv.filter_rows(weight, group, input, output));
  };
  sum_over_regions(conv, size.count(conv), regions, parts, operands.weight, sum);
  return is_finite;
}

template struct WinogradConvolution<float>;
template struct WinogradConvolution<double>;

}  // namespace sg
