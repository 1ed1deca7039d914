// Writing to the part of an array that a key names.
#include <cmath>
#include <utility>

#include "kernels/kernels.h"

namespace sg {
namespace {

// Empty for a key that does not fit: the reference kernel says why.
Optional part_of(Array x, const Key& key) {
  int spare = x.rank(), axis = 0;
  for (const KeyItem& item : key.items) spare -= item.kind <= KeyItem::kSlice;
  if (spare < 0) return std::nullopt;
  for (KeyItem item : key.items) {
    if (item.kind == KeyItem::kEllipsis) {
      axis += std::exchange(spare, 0);
    } else if (item.kind == KeyItem::kNewAxis) {
      x = x.with_axis(axis++);
    } else if (item.kind == KeyItem::kSlice) {
      const Index count = PySlice_AdjustIndices(x.size(axis), &item.start, &item.stop, item.step);
      x = x.sliced(axis++, count ? item.start : 0, count, count > 1 ? item.step : 1);
    } else {
      if (item.start < -x.size(axis) || item.start >= x.size(axis)) return std::nullopt;
      x = x.sliced(axis, item.start + (item.start < 0) * x.size(axis), 1).without_axis(axis);
    }
  }
  return x;
}

}  // namespace

Result surround(const Array& x, const Sizes& shape, const Key& key, double fill) {
  if (x.dtype() != DType::F32 && x.dtype() != DType::F64) return std::nullopt;
  const Array out = Array::result(shape, x.dtype());
  const Optional part = part_of(out, key);
  require(part && part->shape() == x.shape(), "surround: bad shapes");
  if (fill == 0 && !std::signbit(fill)) zeroed(out);
  else if (x.dtype() == DType::F32) std::fill_n(out.data<float>(), out.count(), float(fill));
  else std::fill_n(out.data<double>(), out.count(), fill);
  copy_into(*part, x);
  return out;
}

Result set_slice(const Array& x, const Array& values, const Key& key, Ignored) {
  if (common_dtype(x, values) == DType::Other || !part_of(x, key)) return std::nullopt;
  const Array out = Array::result(x.shape(), x.dtype()), part = *part_of(out, key);
  require(broadcast(part, values) == part.shape(), "set_slice: bad shapes");
  copy_into(out, x);
  copy_into(part, values);
  return out;
}

Done add_into_slice(const Array& total, const Array& term, const Key& key) {
  const Optional part = part_of(total, key);
  return part ? add_into(*part, term) : std::nullopt;
}

}  // namespace sg
