// Brings a block of a matrix into the L2 cache, a few lines at a time, while a product is busy with
// the block before it. The hardware does not see it coming, and it may be far: in memory, or in
// another core's cache.
#pragma once

#include "simd/product_table.h"
#include "simd/vec.h"

namespace sg::SG_ISA {

class Prefetcher {
 public:
  // The whole block will have been asked for after this many steps.
  template <class T>
  void aim(const Upcoming<T>& block, Index steps) {
    const bool is_by_rows = block.matrix.column_stride == 1;
    const Matrix<T> x = is_by_rows ? block.matrix : block.matrix.transposed();
    rows_ = is_by_rows ? block.rows : block.columns;
    length_ = (is_by_rows ? block.columns : block.rows) * sizeof(T);
    stride_ = x.row_stride * sizeof(T);
    if (x.column_stride != 1 || !length_) rows_ = 0;
    share_ = smaller(rows_ * (length_ / kLine + 1) / (steps + 1) + 1, kMaxShare);
    start_row(std::uintptr_t(x.data));
  }

  SG_INLINE void step() {
    for (Index count = share_; count && rows_; --count) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
      if ((next_ += kLine) < row_ + length_) continue;
      --rows_;
      start_row(row_ + stride_);
    }
  }

 private:
  static constexpr Index kLine = 64, kMaxShare = 32;

  SG_INLINE void start_row(std::uintptr_t row) {
    row_ = row;
    next_ = row / kLine * kLine;
  }

  std::uintptr_t row_ = 0, next_ = 0;  // as numbers, since they may pass the end of the matrix
  Index stride_ = 0, length_ = 0, rows_ = 0, share_ = 0;
};

// What comes next of both operands.
struct Lookahead {
  Prefetcher left, right;

  SG_INLINE void step() {
    left.step();
    right.step();
  }
};

}  // namespace sg::SG_ISA
