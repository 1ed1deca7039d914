// Cuts matrix products into blocks for the threads.
#pragma once

#include <functional>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"
#include "simd/product_table.h"

namespace sg {

// A block of the result of one product among several.
struct Block {
  Index product, top, left, rows, columns;
};

template <class S, class T>
const Readers<T, S>& readers(const Products<T>& table) {
  if constexpr (std::is_same_v<S, Bf16>) return table.bf16;
  else if constexpr (std::is_same_v<S, F16>) return table.f16;
  else return table.plain;
}

// Runs `count` products of one size, and locate(i) gives the operands of each. `finish` may be
// empty, or follows each block on the thread that has it in its cache.
template <class T, class S = T>
void multiply(const Products<T>& table, Index count,
              const std::type_identity_t<std::function<Product<T, S>(Index)>>& locate,
              const std::function<void(const Block&)>& finish = {});

}  // namespace sg
