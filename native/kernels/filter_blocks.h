// The filters of a convolution in the form that its products read, in blocks of `per_chunk` input
// channels and one panel of output channels.
#pragma once

#include <functional>

#include "kernels/convolution.h"

namespace sg {

template <class T>
class FilterBlocks {
 public:
  // Writes a block, or some columns of one, from filters as `Convolution::filters` has them.
  using Make = std::function<void(Matrix<T> filters, Index inputs, Index outputs, T* block)>;

  static Index pitch_for(const Convolution<T>& conv) {
    return std::min(conv.table.tile_columns, round_up(conv.outputs, conv.table.lanes));
  }

  // A block that `is_used_once` is made when it is needed, and so never leaves the cache.
  FilterBlocks(const Convolution<T>& conv, const T* weight, Index per_chunk, Index size,
               bool is_used_once, Make make)
      : conv_(conv), weight_(weight), per_chunk_(per_chunk), size_(size), make_(std::move(make)) {
    if (is_used_once) return;
    made_ = Buffer(count_ * size * sizeof(T));
    // Where the blocks are fewer than the threads, a task takes one vector of outputs.
    const Index width = count_ < thread_count() ? conv.table.lanes : pitch_, parts = pitch_ / width;
    parallel_ranges(count_ * parts, 4 * size / parts, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const auto [filters, inputs, outputs] = part(i / parts);
        const Index j = i % parts * width;
        if (j < outputs)
          make_(filters.from(0, j), inputs, std::min(width, outputs - j), stored(i / parts) + j);
      }
    });
  }

  Index number(Index group, Index output, Index chunk) const {
    return (group * panels_ + output / pitch_) * chunks_ + chunk;
  }

  // How many elements `get` needs in `room`.
  Index room() const { return made_.data() ? 0 : size_; }
  T* get(Index number, T* room) const {
    return made_.data() ? stored(number) : write(number, room);
  }

  // What `get` will read, unless the filters are few enough to stay in the cache.
  Upcoming<T> prefetch_range(Index number) const {
    if (conv_.weight_count() * sizeof(T) <= kNearBytes) return {};
    number %= count_;
    if (made_.data()) return {{stored(number), kRow, 1}, size_ / kRow, kRow};
    const auto [filters, inputs, outputs] = part(number);
    const Index taps = conv_.geometry.taps();
    return conv_.is_transposed
               ? Upcoming<T>{{filters.data, filters.row_stride, 1}, inputs, taps * outputs}
               : Upcoming<T>{{filters.data, filters.column_stride, 1}, outputs, taps * inputs};
  }

 private:
  static constexpr std::size_t kNearBytes = 256 << 10;
  static constexpr Index kRow = 256;  // a stored block is fetched as rows of this length

  T* stored(Index number) const { return static_cast<T*>(made_.data()) + number * size_; }

  std::tuple<Matrix<T>, Index, Index> part(Index number) const {
    const Index input = number % chunks_ * per_chunk_, output = number / chunks_ % panels_ * pitch_;
    return {conv_.filters(weight_, number / chunks_ / panels_).from(input, output),
            std::min(per_chunk_, conv_.inputs - input), std::min(pitch_, conv_.outputs - output)};
  }

  T* write(Index number, T* block) const {
    const auto [filters, inputs, outputs] = part(number);
    make_(filters, inputs, outputs, block);
    return block;
  }

  const Convolution<T>& conv_;
  const T* const weight_;
  const Index per_chunk_, size_;
  const Make make_;
  const Index pitch_ = pitch_for(conv_), panels_ = ceil_div(conv_.outputs, pitch_);
  const Index chunks_ = ceil_div(conv_.inputs, per_chunk_),
              count_ = conv_.groups * panels_ * chunks_;
  Buffer made_;
};

}  // namespace sg
