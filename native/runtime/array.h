// NumPy arrays, as the kernels see them.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "simd/table.h"

namespace sg {

// `Other` also stands for memory that is misaligned or in the wrong byte order.
enum class DType { F32, F64, I64, Other };

// Sizes or strides.
class Dims {
 public:
  static constexpr int kMaxRank = 64;  // NumPy's limit

  Dims() {}
  Dims(const Index* first, int rank) : rank_(rank) { std::copy_n(first, rank, values_); }
  Dims(std::initializer_list<Index> values) : Dims(values.begin(), int(values.size())) {}
  Dims(const Dims& other) : Dims(other.values_, other.rank_) {}
  Dims& operator=(const Dims&) = delete;

  int rank() const { return rank_; }
  const Index* data() const { return values_; }
  Index operator[](int axis) const { return values_[axis]; }
  Index& operator[](int axis) { return values_[axis]; }
  Index& back() { return values_[rank_ - 1]; }
  void push(Index value) { values_[rank_++] = value; }

  Index product(int begin, int end) const {
    Index result = 1;
    for (int axis = begin; axis < end; ++axis) result *= values_[axis];
    return result;
  }
  Index product() const { return product(0, rank_); }

  bool operator==(const Dims& other) const {
    return std::equal(values_, values_ + rank_, other.values_, other.values_ + other.rank_);
  }

 private:
  int rank_ = 0;
  Index values_[kMaxRank];
};

class Array {
 public:
  // Call once, before anything else.
  static void import_numpy();
  static std::optional<Array> from(nanobind::handle object);
  static Array empty(const Dims& shape, DType dtype);

  DType dtype() const { return dtype_; }
  bool contiguous() const { return contiguous_; }
  bool writable() const { return writable_; }
  int rank() const { return rank_; }
  Dims shape() const { return {sizes_, rank_}; }
  Index count() const { return count_; }
  nanobind::handle object() const { return object_; }

  // Axes may count from the end. Before its first axis an array is as if broadcast.
  Index size(int axis) const { return axis < -rank_ ? 1 : sizes_[position(axis)]; }
  // In elements, and zero along an axis of size one.
  Index stride(int axis) const {
    return size(axis) == 1 ? 0 : strides_[position(axis)] / (dtype_ == DType::F32 ? 4 : 8);
  }

  template <class T>
  T* data() const { return static_cast<T*>(data_); }

 private:
  int position(int axis) const { return axis < 0 ? axis + rank_ : axis; }

  nanobind::object object_;
  void* data_ = nullptr;
  const Index* sizes_ = nullptr;
  const Index* strides_ = nullptr;
  Index count_ = 0;
  int rank_ = 0;
  DType dtype_ = DType::Other;
  bool contiguous_ = false, writable_ = false;
};

// The Python side checks arguments and words the errors. These checks only keep memory safe.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// The shape that `a` and `b` broadcast to, without their last `skipped` axes.
Dims broadcast(const Array& a, const Array& b, int skipped = 0);

// Calls body(float{}) or body(double{}). For any other dtype the result is empty: the kernel
// declines, and Python runs the reference one.
template <class Body>
auto with_float_type(DType dtype, const Body& body) -> std::optional<decltype(body(0.f))> {
  if (dtype == DType::F32) return body(0.f);
  if (dtype == DType::F64) return body(0.0);
  return std::nullopt;
}

inline DType common_dtype(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() ? a.dtype() : DType::Other;
}

}  // namespace sg

// Reading the array's own struct is several times quicker than the buffer protocol.
template <>
struct nanobind::detail::type_caster<sg::Array> {
  NB_TYPE_CASTER(sg::Array, const_name("numpy.ndarray"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    std::optional<sg::Array> array = sg::Array::from(source);
    if (array) value = std::move(*array);
    return array.has_value();
  }

  static handle from_cpp(const sg::Array& array, rv_policy, cleanup_list*) noexcept {
    return array.object().inc_ref();
  }
};
