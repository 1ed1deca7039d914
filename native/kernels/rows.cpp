// The gradient of a table, held as the rows that were reached.
#include <bit>
#include <cstring>

#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// A row of the table in the high half, and in the low half the position of its term.
using Entry = std::uint64_t;
constexpr int kHalf = 32;
constexpr Index kMostPerHalf = (Index(1) << kHalf) - 1;

Index row_of(Entry entry) { return entry >> kHalf; }
Index position_of(Entry entry) { return entry & kMostPerHalf; }

// Calls visit(row, position) for each of a lookup's indices that gives a row a gradient.
template <class Visit>
void each_row(const Array& lookup, Index rows, Index skipped, const Visit& visit) {
  const Array index = contiguous(lookup);
  const std::int64_t* const chosen = index.data<std::int64_t>();
  for (Index i = 0, count = index.count(); i < count; ++i) {
    const Index row = chosen[i] < 0 ? chosen[i] + rows : chosen[i];
    if (row >= 0 && row < rows && row != skipped) visit(row, i);
  }
}

void clear_spare(const Array& indices, const Array& values, Index reached, Index rows) {
  const Index spare = indices.count() - reached;
  std::fill_n(indices.data<std::int64_t>() + reached, spare, rows);
  zeroed(values.sliced(0, reached, spare));
}

// A radix sort. Returns whichever of the two buffers then holds the entries.
Entry* sorted_by_row(Entry* entries, Entry* spare, Index count, Index rows) {
  if (count < 64) {
    std::sort(entries, entries + count);
    return entries;
  }
  const int bits = std::bit_width(Entry(rows - 1));
  const int passes = ceil_div(bits, std::min<int>(std::bit_width(Entry(count)), 13));
  const int digit_bits = passes ? ceil_div(bits, passes) : 0;
  const Entry mask = (Entry(1) << digit_bits) - 1;
  std::vector<std::uint32_t> starts;
  for (int shift = kHalf; shift < kHalf + bits; shift += digit_bits) {
    starts.assign(mask + 2, 0);
    for (Index i = 0; i < count; ++i) ++starts[(entries[i] >> shift & mask) + 1];
    for (Entry digit = 0; digit < mask; ++digit) starts[digit + 1] += starts[digit];
    for (Index i = 0; i < count; ++i) spare[starts[entries[i] >> shift & mask]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

// Sums the terms that several lookups have for one row. Each lookup's own are summed first, as
// `scatter` would sum them, so that the row has the bits that a dense gradient would have.
template <class T>
class RowSums {
 public:
  // The terms of lookup `n` have the positions from `starts[n]` on. No entry lies beyond `last`.
  RowSums(const Arrays& terms, const Sizes& starts, Index width, const Entry* last)
      : terms_(terms), starts_(starts), width_(width), last_(last) {}

  void sum(const Entry* begin, const Entry* end, T* out) {
    for (const Entry* first = begin; first < end;) {
      const Index lookup =
          std::ranges::upper_bound(starts_, position_of(*first)) - starts_.begin() - 1;
      const Entry* const next = std::partition_point(
          first, end, [&](Entry entry) { return position_of(entry) < starts_[lookup + 1]; });
      sum_lookup(lookup, first, next, first == begin ? out : part_);
      if (first != begin) add_(out, part_, width_);
      first = next;
    }
  }

 private:
  static constexpr Index kAhead = 8;  // how many entries early a term is fetched

  void sum_lookup(Index lookup, const Entry* begin, const Entry* end, T* out) {
    const T* const terms = terms_[lookup].template data<T>();
    const Index start = starts_[lookup], count = starts_[lookup + 1] - start, width = width_;
    const auto term = [&](const Entry* entry) {
      const Index later = position_of(*std::min(entry + kAhead, last_)) - start;
      if (later >= 0 && later < count) prefetch_row(terms + later * width, width);
      return terms + (position_of(*entry) - start) * width;
    };
    if (sizeof(T) == 4 && end - begin > kLongestSum) {
      double* const wide = wide_;
      std::fill_n(wide, width, 0.0);
      for (; begin < end; ++begin) {
        const T* const from = term(begin);
        for (Index j = 0; j < width; ++j) wide[j] += from[j];
      }
      std::copy_n(wide, width, out);
    } else if (width == 1) {
      T total = 0;
      for (; begin < end; ++begin) total += terms[position_of(*begin) - start];
      *out = total;
    } else {
      std::copy_n(term(begin), width, out);
      while (++begin < end) add_(out, term(begin), width);
    }
  }

  const Arrays& terms_;
  const Sizes& starts_;
  const Index width_;
  const Entry* const last_;
  const decltype(Loops<T>::add_into) add_ = loops<T>().add_into;
  Scratch scratch_;
  T* const part_ = scratch_.take<T>(width_);
  double* const wide_ = scratch_.take<double>(width_);
};

}  // namespace

std::optional<ReachedRows> ReachedRows::of(const Array& indices, const Array& values,
                                           const Dims& shape) {
  require(shape.rank() > 0 && indices.rank() == 1, "rows: bad shapes");
  Dims expected = shape;
  expected[0] = indices.count();
  require(values.shape() == expected, "rows: bad shapes");
  if (indices.dtype() != DType::I64 || !indices.contiguous() || !values.contiguous()) {
    return std::nullopt;
  }
  ReachedRows rows{indices.data<std::int64_t>(), 0, shape.product(1, shape.rank())};
  for (Index least = 0; rows.count < expected[0] && rows.indices[rows.count] < shape[0];) {
    require(rows.indices[rows.count] >= least, "rows: the indices do not ascend");
    least = rows.indices[rows.count++] + 1;
  }
  return rows;
}

Results coalesce_rows(const Arrays& lookups, const Sizes& table, const Sizes& skipped) {
  require(!table.empty() && !skipped.empty() && lookups.size() == 2 * skipped.size(),
          "coalesce_rows: bad arguments");
  Dims shape = table;
  const Index rows = shape[0], width = shape.product(1, shape.rank());
  const DType dtype = lookups[1].dtype();
  Sizes starts{0};
  for (std::size_t n = 0; n < lookups.size(); n += 2) {
    if (lookups[n].dtype() != DType::I64 || lookups[n + 1].dtype() != dtype) return std::nullopt;
    require(lookups[n + 1].count() == lookups[n].count() * width, "coalesce_rows: bad shapes");
    starts.push_back(starts.back() + lookups[n].count());
  }
  if (rows > kMostPerHalf || starts.back() > kMostPerHalf) return std::nullopt;

  return with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    Scratch scratch;
    Entry* const unsorted = scratch.take<Entry>(starts.back());
    Index count = 0;
    Arrays terms;
    for (std::size_t n = 0; n < skipped.size(); ++n) {
      each_row(lookups[2 * n], rows, skipped[n], [&, start = starts[n]](Index row, Index position) {
        unsorted[count++] = Entry(row) << kHalf | Entry(start + position);
      });
      terms.push_back(contiguous(lookups[2 * n + 1]));
    }
    const Entry* const entries = sorted_by_row(unsorted, scratch.take<Entry>(count), count, rows);

    shape[0] = std::min(rows, starts.back());
    const Array indices = Array::result({shape[0]}, DType::I64), sums = Array::result(shape, dtype);
    std::int64_t* const found = indices.data<std::int64_t>();
    Index* const runs = scratch.take<Index>(shape[0] + 1);  // where each row's entries start
    Index reached = 0;
    for (Index i = 0; i < count; ++i) {
      if (i && row_of(entries[i]) == row_of(entries[i - 1])) continue;
      runs[reached] = i;
      found[reached++] = row_of(entries[i]);
    }
    runs[reached] = count;
    clear_spare(indices, sums, reached, rows);
    if (reached == 0 || width == 0) return Arrays{indices, sums};

    parallel_ranges(reached, count / reached * (width + 4), [&](Index begin, Index end) {
      RowSums<T> summer(terms, starts, width, entries + count - 1);
      for (Index i = begin; i < end; ++i)
        summer.sum(entries + runs[i], entries + runs[i + 1], sums.data<T>() + i * width);
    });
    return Arrays{indices, sums};
  });
}

Results take_rows(const Array& total, const Arrays& lookups, const Sizes& skipped) {
  require(total.rank() > 0 && lookups.size() == skipped.size(), "take_rows: bad arguments");
  if (!total.contiguous() || total.dtype() == DType::Other) return std::nullopt;
  const Index rows = total.size(0);
  std::vector<char> is_reached(rows);
  Index count = 0;
  for (std::size_t n = 0; n < lookups.size(); ++n) {
    if (lookups[n].dtype() != DType::I64) return std::nullopt;
    each_row(lookups[n], rows, skipped[n],
             [marks = is_reached.data()](Index row, Index) { marks[row] = true; });
    count += lookups[n].count();
  }

  Dims shape = total.shape();
  shape[0] = std::min(rows, count);
  const Array indices = Array::result({shape[0]}, DType::I64);
  const Array values = Array::result(shape, total.dtype());
  std::int64_t* const found = indices.data<std::int64_t>();
  Index reached = 0;
  for (Index row = 0; row < rows; ++row) {
    if (is_reached[row]) found[reached++] = row;
  }
  clear_spare(indices, values, reached, rows);
  const Index width = shape.product(1, shape.rank()), bytes = width * total.item_size();
  parallel_ranges(width ? reached : 0, width + 4, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      std::memcpy(values.data<char>() + i * bytes, total.data<char>() + found[i] * bytes, bytes);
  });
  return Arrays{indices, values};
}

Done add_rows(const Array& total, const Array& indices, const Array& values) {
  const std::optional<ReachedRows> rows = ReachedRows::of(indices, values, total.shape());
  if (!rows || !total.contiguous() || !total.writable()) return std::nullopt;
  return with_float_type(common_dtype(total, values), [&](auto zero) {
    using T = decltype(zero);
    const Index width = rows->width;
    parallel_ranges(rows->count, width + 4, [&](Index begin, Index end) {
      const auto add = loops<T>().add_into;
      for (Index i = begin; i < end; ++i)
        add(total.data<T>() + rows->indices[i] * width, values.data<T>() + i * width, width);
    });
    return true;
  });
}

Result spread_rows(const Array& indices, const Array& values, const Sizes& shape) {
  const bool is_float = values.dtype() == DType::F32 || values.dtype() == DType::F64;
  if (!is_float || !ReachedRows::of(indices, values, shape)) return std::nullopt;
  const Array out = zeroed(Array::result(shape, values.dtype()));
  add_rows(out, indices, values);
  return out;
}

}  // namespace sg
