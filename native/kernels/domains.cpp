// Whether all the elements of an array lie in an interval.
#include <atomic>
#include <cmath>
#include <limits>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// The least value of T that is not below `bound`.
template <class T>
T rounded_up(double bound) {
  using Limits = std::numeric_limits<T>;
  if (std::isinf(bound)) return T(bound);
  const T near = T(std::clamp<double>(bound, Limits::lowest(), Limits::max()));
  return near < bound ? std::nextafter(near, Limits::infinity()) : near;
}

// Adding this and taking it away rounds a smaller number to a whole one. Larger ones are whole.
template <class T>
constexpr T kRounder = 1 / std::numeric_limits<T>::epsilon();

template <class T, class Test>
Done all_pass(const Array& x, const Test& passes) {
  const Array dense = contiguous(x);
  std::atomic<bool> has_failed = false;
  parallel_ranges(dense.count(), 1, [&](Index begin, Index end) {
    const T* const data = dense.data<T>();
    int failures = 0;  // counted, since a loop that may leave early is not vectorised
    for (Index i = begin; i < end; ++i) failures += !passes(data[i]);
    if (failures) has_failed = true;
  });
  return has_failed ? Done() : true;  // the reference kernel says which element it is
}

template <class T>
Done check_floats(const Array& x, double low, double high, bool is_whole) {
  const T least = rounded_up<T>(low), most = -rounded_up<T>(-high);
  const auto is_inside = [=](T y) { return (y >= least) & (y <= most); };
  if (!is_whole) return all_pass<T>(x, is_inside);
  return all_pass<T>(x, [=](T y) {
    const T size = std::abs(y), rounded = size + kRounder<T> - kRounder<T>;
    return is_inside(y) & ((size >= kRounder<T>) | (rounded == size));
  });
}

}  // namespace

Done check_domain(const Array& x, double low, double high, bool is_whole, Ignored, Ignored) {
  if (x.dtype() == DType::F32) return check_floats<float>(x, low, high, is_whole);
  if (x.dtype() == DType::F64) return check_floats<double>(x, low, high, is_whole);
  if (x.dtype() != DType::I64) return std::nullopt;
  return all_pass<std::int64_t>(x, [=](double n) { return (n >= low) & (n <= high); });
}

}  // namespace sg
