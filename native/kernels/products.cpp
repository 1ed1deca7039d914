#include "kernels/products.h"

namespace sg {
namespace {

// Below this much of its own, a block's rows cost more in packing than they gain in balance.
constexpr Index kMinRows = 192;
constexpr Index kLongestProduct = 16 << 10;
constexpr Index kThinLayer = 12;  // Up to this many rows, a large layer is quicker unpacked.
constexpr Index kShort = 96;     // the most rows for which `multiply_short` is the quicker

template <class T>
bool has_unit_stride(Matrix<T> x) {
  return x.row_stride == 1 || x.column_stride == 1;
}

// A few rows or a few columns. The second is the first, transposed.
template <class T, class S>
void multiply_thin(const Products<T>& table, Product<T, S> p, bool few_rows) {
  Scratch scratch;
  const Index count = few_rows ? p.m : p.n, length = few_rows ? p.n : p.m;
  T* const rows = scratch.take<T>(count * p.k);
  if (few_rows) {
    loops<T>().copy(p.a, count, p.k, {rows, p.k});
    p.a = {rows, p.k, 1};
    return readers<S>(table).thin_product(p);
  }
  readers<S>(table).copy(p.b.transposed(), count, p.k, {rows, p.k});
  T* const c = scratch.take<T>(count * length);
  table.plain.thin_product(
      {count, length, p.k, {rows, p.k, 1}, p.a.transposed(), nullptr, {c, length}});
  for (Index i = 0; i < length; ++i) {
    for (Index j = 0; j < count; ++j)
      *p.c.from(i, j).data = c[j * length + i] + (p.bias ? p.bias[j] : 0);
  }
}

// A small batch through a linear layer, as the transposed product. The batch is packed, and the
// weight, which is far larger, is read once, in place, and in the order of its memory.
template <class T, class S>
void multiply_short(const Products<T>& table, const Product<T, S>& p) {
  const Index height = 8 * table.tile_rows, pitch = ceil_div(p.m, table.lanes) * table.lanes;
  const Index slices = ceil_div(p.k, 256 * table.terms);
  const Index depth = ceil_div(ceil_div(p.k, slices), table.terms) * table.terms;
  Scratch scratch;
  T* const sums = scratch.take<T>(height * pitch);
  const Panels<T> batch =
      table.pack(p.a.transposed(), p.k, p.m, scratch.take<T>(table.packed_size(p.k, p.m)));
  const Matrix<S> weight = p.b.transposed();
  T* const wide = scratch.take<T>(Narrow<S> ? height * depth : 0);
  const auto block = [&](Index j, Index k, Index rows, Index terms) -> Matrix<T> {
    if constexpr (!Narrow<S>) return weight.from(j, k);
    readers<S>(table).copy(weight.from(j, k), rows, terms, {wide, terms});
    return {wide, terms, 1};
  };
  // The same memory counted in T, which is near enough for fetching it.
  const auto upcoming = [&](Index j, Index rows) -> Upcoming<T> {
    constexpr Index kRatio = sizeof(T) / sizeof(S);
    const auto* const data = reinterpret_cast<const T*>(weight.from(j, 0).data);
    return {{data, weight.row_stride / kRatio, 1}, rows, p.k / kRatio};
  };
  for (Index j = 0; j < p.n; j += height) {
    const Index rows = std::min(height, p.n - j), next = std::min(height, p.n - j - rows);
    for (Index k = 0, slice = 0; k < p.k; k += depth, ++slice) {
      const Index first = next * slice / slices, end = next * (slice + 1) / slices;
      const Index terms = std::min(depth, p.k - k);
      table.packed_product(block(j, k, rows, terms), rows, terms,
                           {batch.data + k / table.terms * batch.pitch, batch.pitch, batch.step},
                           pitch, {k ? sums : nullptr, pitch, 1}, {sums, pitch},
                           upcoming(j + rows + first, end - first));
    }
    loops<T>().copy({sums, 1, pitch}, p.m, rows, p.c.from(0, j));
  }
  for (Index i = 0; p.bias && i < p.m; ++i) loops<T>().add_into(p.c.from(i, 0).data, p.bias, p.n);
}

// Calls run(p), or sums it over the halves of a long product: a running sum would lose its terms.
template <class T, class S, class Run>
void pairwise(Product<T, S> p, const Run& run) {
  if (p.k <= kLongestProduct) return run(p);
  Scratch scratch;
  const Index half = p.k / 2;
  const Rows<T> rest{scratch.take<T>(p.m * p.n), p.n};
  pairwise<T, S>({p.m, p.n, p.k - half, p.a.from(0, half), p.b.from(half, 0), nullptr, rest}, run);
  p.k = half;
  pairwise(p, run);
  for (Index i = 0; i < p.m; ++i)
    loops<T>().add_into(p.c.from(i, 0).data, rest.from(i, 0).data, p.n);
}

}  // namespace

template <class T, class S>
void multiply(const Products<T>& table, Index count,
              const std::type_identity_t<std::function<Product<T, S>(Index)>>& locate,
              const std::function<void(const Block&)>& finish) {
  if (count == 0) return;
  const Product<T, S> first = locate(0);
  const Index m = first.m, n = first.n, k = first.k;
  if (m == 0 || n == 0) return;
  // The whole product decides its algorithm, so that how it is cut changes no bit.
  const bool is_large_layer = first.b.row_stride == 1 && k >= 256 && n * k >= 1 << 16;
  const bool few_rows =
      m <= (is_large_layer ? kThinLayer : kThin) && m <= n && has_unit_stride(first.b);
  const bool few_columns = !few_rows && n <= kThin && k >= 16 && has_unit_stride(first.a);
  const bool is_short = !few_rows && m <= kShort && first.b.row_stride == 1 && n >= 4 * m &&
                        k >= 4 * m && n * k >= 1 << 16;
  const double work = double(count) * std::max<Index>(k, 1) *
                      (few_rows || few_columns ? std::max(m, n) : double(m) * n / 12);
  const Index threads = work < kParallelWork ? 1 : ceil_div(thread_count(), count);

  // A tall product is cut by rows, which its neighbours in a model are too. But each block packs
  // its own part of `b`, so a short one is cut by columns.
  const Index row_tiles = ceil_div(m, table.tile_rows), column_tiles = ceil_div(n, table.lanes);
  Index down = few_columns ? threads : std::clamp<Index>(m / kMinRows, 1, threads);
  Index across = few_rows || is_short ? threads : ceil_div(n, table.block_columns);
  across =
      std::min(ceil_div(across * down, threads) * threads / down, ceil_div(n, table.tile_columns));
  down = std::min(std::max(down, ceil_div(threads, across)), row_tiles);
  // Blocks are whole panels, unless that would leave some with much more than others.
  const Index per_panel = table.tile_columns / table.lanes;
  const Index unit = column_tiles % (across * per_panel) == 0 || across > threads ? per_panel : 1;
  const Index units = ceil_div(column_tiles, unit), tasks = count * down * across;

  const auto block_of = [&](Index task) {
    const Index row = task / across % down, column = task % across;
    const auto top = [&](Index i) { return std::min(m, row_tiles * i / down * table.tile_rows); };
    const auto left = [&](Index j) { return std::min(n, units * j / across * unit * table.lanes); };
    return Block{task / across / down, top(row), left(column), top(row + 1) - top(row),
                 left(column + 1) - left(column)};
  };
  parallel_for(tasks, work, [&](Index task) {
    const Block block = tasks == 1 ? Block{0, 0, 0, m, n} : block_of(task);
    Product<T, S> p = block.product ? locate(block.product) : first;
    p.m = block.rows;
    p.n = block.columns;
    p.a = p.a.from(block.top, 0);
    p.b = p.b.from(0, block.left);
    p.c = p.c.from(block.top, block.left);
    if (p.bias) p.bias += block.left;
    if (task + 1 < tasks && work >= kParallelWork) {  // which this thread will most likely run next
      const Block next = block_of(task + 1);
      p.next = {locate(next.product).b.from(0, next.left), k, next.columns};
    }
    pairwise(p, [&](const Product<T, S>& part) {
      if (few_rows || few_columns) multiply_thin(table, part, few_rows);
      else if (is_short) multiply_short(table, part);
      else readers<S>(table).product(part, Scratch().take<T>(kProductScratchBytes / sizeof(T)));
    });
    if (finish) finish(block);
  });
}

#define SG_MULTIPLY(T, S)                                                  \
  template void multiply<T, S>(const Products<T>&, Index,                  \
                               const std::function<Product<T, S>(Index)>&, \
                               const std::function<void(const Block&)>&)
SG_MULTIPLY(float, float);
SG_MULTIPLY(float, Bf16);
SG_MULTIPLY(float, F16);
SG_MULTIPLY(double, double);

}  // namespace sg
