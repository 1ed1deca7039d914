// What index tensors choose, for the kernels that take elements and those that put them back.
#pragma once

#include "kernels/kernels.h"

namespace sg {

// An array as (outer, length, inner), and the places along the middle axis that indices choose.
struct Choice {
  Dims shape;  // of what is chosen
  Index outer, length, inner, count;
  Array places;
};

// Empty if an index is out of range: the reference kernel says which. Defined in indexing.cpp.
std::optional<Choice> choose(const Dims& shape, const Arrays& indices, int axis, bool is_along,
                             bool wraps);

}  // namespace sg
