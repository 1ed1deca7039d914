// Bags of a table's rows, reduced as they are read.
#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

constexpr Index kLongestBag = std::numeric_limits<std::int32_t>::max();  // a position fits a lane
constexpr Index kCachedBytes = 128 << 10;  // a table up to this size needs no early fetches

// The indices, and where each bag starts among them. The last start is the end of the last bag.
struct Division {
  Array table, indices;
  Sizes starts;
  Index skipped;
  Index width = table.size(1);
  Index fetchable = table.count() * table.item_size() > kCachedBytes ? indices.count() : 0;

  Index count() const { return starts.size() - 1; }

  template <class T>
  Bag<T> part(Index begin, Index end) const {
    const std::int64_t* const first = indices.data<std::int64_t>() + begin;
    return {table.data<T>(), width, first, end - begin, fetchable - begin, skipped};
  }

  template <class Task>
  void share_bags(const Task& task) const {
    parallel_ranges(count(), (indices.count() / count() + 1) * (width + 4), task);
  }
};

// Empty if an index or an offset is wrong: the reference kernel says which.
std::optional<Division> divided(const Array& table, const Array& indices, const Optional& offsets,
                                Index bags, Index skipped) {
  require(table.rank() == 2 && indices.rank() == (offsets ? 1 : 2) && bags >= 0 &&
              (offsets ? offsets->count() >= bags : indices.size(0) == bags),
          "embedding_bag: bad shapes");
  const Index count = indices.count();
  if (indices.dtype() != DType::I64 || (offsets && offsets->dtype() != DType::I64) ||
      !table.contiguous() || table.count() == 0 || bags == 0 || count > kLongestBag) {
    return std::nullopt;
  }
  Division division{table, contiguous(indices), {}, skipped};
  Sizes& starts = division.starts;
  if (offsets) {
    const Array given = contiguous(*offsets);
    starts.assign(given.data<std::int64_t>(), given.data<std::int64_t>() + given.count());
  } else {
    for (Index bag = 0; bag < bags; ++bag) starts.push_back(bag * indices.size(1));
  }
  starts.push_back(count);
  if (starts[0] != 0 || !std::ranges::is_sorted(starts)) return std::nullopt;
  starts.resize(bags + 1);
  if (!is_within(division.indices, table.size(0))) return std::nullopt;
  return division;
}

}  // namespace

Result bag_sums(const Array& table, const Array& indices, const Optional& offsets,
                const Optional& scales, Index bags, Index skipped, bool is_mean, Ignored) {
  require(!scales || scales->shape() == indices.shape(), "embedding_bag: bad shapes");
  const std::optional<Division> d = divided(table, indices, offsets, bags, skipped);
  if (!d) return std::nullopt;
  return with_float_type(common_dtype(table, scales), [&]<class T>(T) {
    const Index width = table.size(1);
    const Array out = Array::result({bags, width}, table.dtype());
    const Optional factors = contiguous(scales);
    const auto sum = [&](Index begin, Index end, T* row) {
      loops<T>().bag_sum(d->part<T>(begin, end), factors ? factors->data<T>() + begin : nullptr,
                         row);
    };
    d->share_bags([&](Index first, Index last) {
      Scratch scratch;
      double* const wide = scratch.take<double>(width);
      for (Index bag = first; bag < last; ++bag) {
        const Index begin = d->starts[bag], end = d->starts[bag + 1];
        T* const row = out.data<T>() + bag * width;
        if (end - begin <= kLongestSum) {
          sum(begin, end, row);
        } else {
          std::fill_n(wide, width, 0.0);
          for (Index at = begin; at < end; at += kLongestSum) {
            sum(at, std::min(at + kLongestSum, end), row);
            for (Index j = 0; j < width; ++j) wide[j] += row[j];
          }
          std::copy_n(wide, width, row);
        }
        if (!is_mean) continue;
        const std::int64_t* const chosen = d->indices.data<std::int64_t>();
        const Index unused = skipped < 0 ? 0 : std::count(chosen + begin, chosen + end, skipped);
        const T share = T(1) / std::max<Index>(end - begin - unused, 1);
        for (Index j = 0; j < width; ++j) row[j] *= share;
      }
    });
    return out;
  });
}

Results bag_maxima(const Array& table, const Array& indices, const Optional& offsets, Index bags,
                   Index skipped, Ignored) {
  const std::optional<Division> d = divided(table, indices, offsets, bags, skipped);
  if (!d) return std::nullopt;
  return with_float_type(table.dtype(), [&]<class T>(T) {
    const Index width = table.size(1);
    const Arrays out{Array::result({bags, width}, table.dtype()),
                     Array::result({bags, width}, DType::I64)};
    d->share_bags([&](Index first, Index last) {
      for (Index bag = first; bag < last; ++bag) {
        T* const row = out[0].data<T>() + bag * width;
        std::int64_t* const places = out[1].data<std::int64_t>() + bag * width;
        Index begin = d->starts[bag];
        const Index end = d->starts[bag + 1];
        while (begin < end && d->indices.data<std::int64_t>()[begin] == skipped) ++begin;
        if (begin == end) {
          std::fill_n(row, width, T(0));
          std::fill_n(places, width, indices.count());
          continue;
        }
        loops<T>().bag_max(d->part<T>(begin, end), row, places);
        for (Index j = 0; j < width; ++j) places[j] += begin;
      }
    });
    return out;
  });
}

}  // namespace sg
