// Cuts matrix products into blocks for the threads.
#pragma once

#include <functional>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"
#include "simd/product_table.h"

namespace sg {

constexpr Index kThin = 4;  // the most rows for which packing the other operand does not pay

// A block of the result of one product among several.
struct Block {
  Index product, top, left, rows, columns;
};

// Runs `count` products of one size, and locate(i) gives the operands of each. `finish` may be
// empty, or follows each block on the thread that has it in its cache.
template <class T>
void multiply(const Products<T>& table, Index count, const std::function<Product<T>(Index)>& locate,
              const std::function<void(const Block&)>& finish = {});

}  // namespace sg
