// Arrays, as the kernels see them. Only `from` and `to_numpy` need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "runtime/buffer_cache.h"
#include "simd/table.h"

namespace sg {

// `Other` can be copied, and no more.
enum class DType { F32, F64, I64, I32, Bool, C64, Other };

// Sizes or strides.
class Dims {
 public:
  static constexpr int kMaxRank = 64;  // NumPy's limit

  Dims() {}
  Dims(const Index* first, int rank) : rank_(rank) { std::copy_n(first, rank, values_); }
  Dims(std::initializer_list<Index> values) : Dims(values.begin(), int(values.size())) {}
  Dims(const Dims& other) : Dims(other.values_, other.rank_) {}
  Dims(const std::vector<Index>& values) : Dims(values.data(), checked_rank(values.size())) {}
  Dims& operator=(const Dims& other) {
    std::copy_n(other.values_, rank_ = other.rank_, values_);
    return *this;
  }

  int rank() const { return rank_; }
  const Index* data() const { return values_; }
  Index operator[](int axis) const { return values_[axis]; }
  Index& operator[](int axis) { return values_[axis]; }
  Index& back() { return values_[rank_ - 1]; }
  void push(Index value) { values_[checked_rank(++rank_) - 1] = value; }
  void insert(int axis, Index value) {
    push(value);
    std::rotate(values_ + axis, values_ + rank_ - 1, values_ + rank_);
  }
  void erase(int axis) {
    std::copy(values_ + axis + 1, values_ + rank_, values_ + axis);
    --rank_;
  }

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
  static int checked_rank(std::size_t rank) {
    if (rank > kMaxRank) throw std::invalid_argument("an array has at most 64 axes");
    return int(rank);
  }

  int rank_ = 0;
  Index values_[kMaxRank];
};

class Array {
 public:
  // Call once, before anything else.
  static void import_numpy();
  // From now on, in this context of Python's, an allocation of NumPy's that fails is tried again
  // without the buffer cache's idle segments.
  static void make_room_for_numpy();
  // It borrows the object's memory, so it must not outlive that. Misaligned memory is refused.
  static bool from(nanobind::handle object, Array& array);
  // Of a NumPy dtype. Anything else is `Other`.
  static DType dtype_from(nanobind::handle object);
  // For an array that was made here, or one that `from` gave.
  nanobind::object to_numpy() const;

  // A NumPy array with no axes. `T` is the C++ type of `dtype`.
  template <class T>
  static nanobind::object scalar(DType dtype, T value) {
    return scalar_from(dtype, &value);
  }

  // A read-only view of a NumPy array, or `None` if this is not one that broadcasts to `shape`.
  static nanobind::object broadcast_view(nanobind::handle object, const std::vector<Index>& shape);

  // Both are contiguous. A kernel makes what it gives back with `result`, and in that order.
  static Array empty(const Dims& shape, DType dtype);
  static Array result(const Dims& shape, DType dtype);
  Array empty_like() const { return empty_like(sizes_); }
  Array empty_like(const Dims& shape) const;

  DType dtype() const { return dtype_; }
  // It holds `f16` or `bf16`. Its dtype is `Other`, since only a few kernels can read those.
  bool is_narrow() const { return is_narrow_; }
  bool is_f16() const;
  Index item_size() const { return item_size_; }
  bool contiguous() const;
  bool writable() const { return writable_; }
  int rank() const { return sizes_.rank(); }
  const Dims& shape() const { return sizes_; }
  Index count() const { return sizes_.product(); }

  // Axes may count from the end. Before its first axis an array is as if broadcast.
  Index size(int axis) const { return axis < -rank() ? 1 : sizes_[position(axis)]; }
  // In elements, and zero along an axis of size one.
  Index stride(int axis) const { return size(axis) == 1 ? 0 : strides_[position(axis)]; }

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  // Its last two axes, at the place `index` among all that the others have in `batch`.
  template <class T>
  Matrix<T> matrix(const Dims& batch = {}, Index index = 0) const {
    Matrix<T> result{data<T>(), stride(-2), stride(-1)};
    for (int axis = batch.rank() - 1; axis >= 0; index /= batch[axis--]) {
      result.data += index % batch[axis] * stride(axis - batch.rank() - 2);
    }
    return result;
  }

  // Views. Only a contiguous array can be reshaped.
  Array reshaped(const Dims& shape) const;
  Array swapped(int first, int second) const;
  Array sliced(int axis, Index start, Index count, Index step = 1) const;
  Array without_axis(int axis) const;  // at its first position
  Array with_axis(int axis) const;     // of size one
  Array as_parts() const;              // of `C64`: `F32`, with a last axis of two
  bool overlaps(const Array& other) const;

 private:
  static nanobind::object scalar_from(DType dtype, const void* value);
  int position(int axis) const { return axis < 0 ? axis + rank() : axis; }
  void lay_out(const Dims& shape);
  void allocate(const Dims& shape);

  PyObject* source_ = nullptr;
  Buffer buffer_;
  char* data_ = nullptr;
  DType dtype_ = DType::Other;
  int type_number_ = 0, item_size_ = 1;
  bool writable_ = true, is_narrow_ = false;
  Dims sizes_, strides_;
};

// While this lives, `Array::result` on this thread takes the memory of these arrays, in turn.
class Destinations {
 public:
  explicit Destinations(std::span<const Array> arrays);
  ~Destinations();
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

// An argument that may be left out does not count.
inline DType common_dtype(const Array& a, const std::optional<Array>& b) {
  return b ? common_dtype(a, *b) : a.dtype();
}

template <class Second, class Third, class... Others>
DType common_dtype(const Array& a, const Second& b, const Third& c, const Others&... others) {
  return common_dtype(a, b) == a.dtype() ? common_dtype(a, c, others...) : DType::Other;
}

}  // namespace sg

// Reading the array's own struct is several times quicker than the buffer protocol.
template <>
struct nanobind::detail::type_caster<sg::Array> {
  NB_TYPE_CASTER(sg::Array, const_name("numpy.ndarray"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return sg::Array::from(source, value);
  }
};
