#include "runtime/array.h"

#include <cstring>
#include <tuple>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace nb = nanobind;

namespace sg {
namespace {

// NumPy's own, so that `tracemalloc` counts these buffers with other arrays.
constexpr unsigned kTraceDomain = 389047;

DType dtype_of(PyArray_Descr* type) {
  if (type->type_num == NPY_FLOAT32) return DType::F32;
  if (type->type_num == NPY_FLOAT64) return DType::F64;
  if (type->type_num == NPY_COMPLEX64) return DType::C64;
  if (type->type_num == NPY_BOOL) return DType::Bool;
  if (!PyDataType_ISSIGNED(type) || PyDataType_ELSIZE(type) < 4) return DType::Other;
  return PyDataType_ELSIZE(type) == 8 ? DType::I64 : DType::I32;
}

// NumPy gives `bf16` a new number in each process, so it is known by its name.
bool holds_16_bit_floats(PyArray_Descr* type) {
  return type->type_num == NPY_HALF ||
         std::strcmp(type->typeobj->tp_name, "ml_dtypes.bfloat16") == 0;
}

// NumPy's number and the size, of each `DType`.
constexpr std::pair<int, int> kTypes[] = {{NPY_FLOAT32, 4}, {NPY_FLOAT64, 8}, {NPY_INT64, 8},
                                          {NPY_INT32, 4},   {NPY_BOOL, 1},    {NPY_COMPLEX64, 8}};

thread_local std::span<const Array> destinations;

}  // namespace
}  // namespace sg

// Before 3.13, Python declares these two without C linkage.
namespace tracing {
extern "C" int PyTraceMalloc_Track(unsigned domain, std::uintptr_t address, std::size_t bytes);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, std::uintptr_t address);
}  // namespace tracing

namespace sg {

void Array::import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

void Array::make_room_for_numpy() {
  // Neither handler is ever freed, since arrays may outlive the interpreter.
  PyObject* const current = PyDataMem_GetHandler();
  auto* const inner = static_cast<PyDataMem_Handler*>(
      current ? PyCapsule_GetPointer(current, "mem_handler") : nullptr);
  if (!inner) throw nb::python_error();
  using Inner = const PyDataMemAllocator*;
  using Size = std::size_t;
  auto* const outer = new PyDataMem_Handler(*inner);
  outer->allocator = {
      &inner->allocator,
      [](void* x, Size bytes) {
        return making_room([=] { return Inner(x)->malloc(Inner(x)->ctx, bytes); });
      },
      [](void* x, Size count, Size bytes) {
        return making_room([=] { return Inner(x)->calloc(Inner(x)->ctx, count, bytes); });
      },
      [](void* x, void* data, Size bytes) {
        return making_room([=] { return Inner(x)->realloc(Inner(x)->ctx, data, bytes); });
      },
      [](void* x, void* data, Size bytes) { Inner(x)->free(Inner(x)->ctx, data, bytes); }};
  const nb::capsule handler(outer, "mem_handler");
  if (!nb::steal(PyDataMem_SetHandler(handler.ptr())).is_valid()) throw nb::python_error();
}

bool Array::from(nb::handle object, Array& array) {
  if (!PyArray_Check(object.ptr())) return false;
  auto* const source = reinterpret_cast<PyArrayObject*>(object.ptr());
  const int size = int(PyArray_ITEMSIZE(source));
  if (!size || size > 16 || size & (size - 1) || PyDataType_REFCHK(PyArray_DESCR(source)) ||
      !PyArray_ISALIGNED(source) || !PyArray_ISNOTSWAPPED(source)) {
    return false;
  }
  // NumPy aligns a complex number only as its parts. Here strides count whole elements, and a
  // `c64` is moved as one word.
  auto steps = std::uintptr_t(PyArray_BYTES(source)) % 8;
  for (int axis = 0; PyArray_ISCOMPLEX(source) && axis < PyArray_NDIM(source); ++axis)
    steps |= PyArray_STRIDES(source)[axis];
  if (PyArray_ISCOMPLEX(source) && steps % size) return false;
  array.source_ = object.ptr();
  array.data_ = PyArray_BYTES(source);
  array.dtype_ = dtype_of(PyArray_DESCR(source));
  array.type_number_ = PyArray_TYPE(source);
  array.item_size_ = size;
  array.is_narrow_ = size == 2 && holds_16_bit_floats(PyArray_DESCR(source));
  array.writable_ = PyArray_ISWRITEABLE(source);
  array.sizes_ = {PyArray_DIMS(source), PyArray_NDIM(source)};
  array.strides_ = {PyArray_STRIDES(source), PyArray_NDIM(source)};
  for (int axis = 0; axis < array.rank(); ++axis) array.strides_[axis] >>= __builtin_ctz(size);
  return true;
}

DType Array::dtype_from(nb::handle object) {
  if (!PyArray_DescrCheck(object.ptr())) return DType::Other;
  return dtype_of(reinterpret_cast<PyArray_Descr*>(object.ptr()));
}

nb::object Array::to_numpy() const {
  if (source_) return nb::borrow(source_);
  require(data_ == buffer_.data(), "a kernel gave a view of memory that is not its own");
  tracing::PyTraceMalloc_Track(kTraceDomain, std::uintptr_t(data_), count() * item_size_);
  nb::capsule owner(Buffer(buffer_).release(), [](void* data) noexcept {
    tracing::PyTraceMalloc_Untrack(kTraceDomain, std::uintptr_t(data));
    Buffer::adopt(data);
  });

  Dims strides = strides_;
  for (int axis = 0; axis < rank(); ++axis) strides[axis] *= item_size_;
  const nb::object array =
      nb::steal(PyArray_New(&PyArray_Type, rank(), sizes_.data(), type_number_, strides.data(),
                            data_, 0, NPY_ARRAY_WRITEABLE, nullptr));
  if (!array.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                                 owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return array;
}

nb::object Array::scalar_from(DType dtype, const void* value) {
  const auto [type_number, size] = kTypes[int(dtype)];
  const nb::object array = nb::steal(PyArray_SimpleNew(0, nullptr, type_number));
  if (!array.is_valid()) throw nb::python_error();
  std::memcpy(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())), value, size);
  return array;
}

nb::object Array::broadcast_view(nb::handle object, const std::vector<Index>& shape) {
  Array x;
  if (!from(object, x) || x.rank() > int(shape.size())) return nb::none();
  const Dims sizes(shape);
  Dims strides = sizes;
  for (int axis = -sizes.rank(); axis < 0; ++axis) {
    if (x.size(axis) != 1 && x.size(axis) != sizes[sizes.rank() + axis]) return nb::none();
    strides[sizes.rank() + axis] = x.stride(axis) * x.item_size_;
  }
  PyArray_Descr* const type = PyArray_DESCR(reinterpret_cast<PyArrayObject*>(object.ptr()));
  Py_INCREF(type);
  const nb::object view = nb::steal(PyArray_NewFromDescr(
      &PyArray_Type, type, sizes.rank(), sizes.data(), strides.data(), x.data_, 0, nullptr));
  if (!view.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(view.ptr()),
                                                object.inc_ref().ptr()) < 0) {
    throw nb::python_error();
  }
  return view;
}

void Array::lay_out(const Dims& shape) {
  source_ = nullptr;
  sizes_ = strides_ = shape;
  Index stride = 1, bytes;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    require(shape[axis] >= 0, "a size is negative");
    strides_[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<Index>(shape[axis], 1), &stride) ||
        __builtin_mul_overflow(stride, 2 * item_size_, &bytes)) {
      throw std::bad_alloc();
    }
  }
}

void Array::allocate(const Dims& shape) {
  lay_out(shape);
  buffer_ = Buffer(count() * item_size_);
  data_ = static_cast<char*>(buffer_.data());
  writable_ = true;
}

Array Array::empty(const Dims& shape, DType dtype) {
  require(dtype != DType::Other, "there is no kernel for this dtype");
  Array array;
  array.dtype_ = dtype;
  std::tie(array.type_number_, array.item_size_) = kTypes[int(dtype)];
  array.allocate(shape);
  return array;
}

Array Array::empty_like(const Dims& shape) const {
  Array array = *this;
  array.allocate(shape);
  return array;
}

Array Array::result(const Dims& shape, DType dtype) {
  if (destinations.empty() || destinations[0].dtype() != dtype ||
      destinations[0].count() != shape.product()) {
    return empty(shape, dtype);
  }
  Array array = destinations[0];
  destinations = destinations.subspan(1);
  array.lay_out(shape);
  return array;
}

bool Array::is_f16() const { return type_number_ == NPY_HALF; }

bool Array::contiguous() const {
  Index expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= sizes_[axis--]) {
    if (sizes_[axis] != 1 && strides_[axis] != expected) return count() == 0;
  }
  return true;
}

Array Array::reshaped(const Dims& shape) const {
  require(contiguous() && shape.product() == count(), "reshape: bad shapes");
  Array view = *this;
  view.lay_out(shape);
  return view;
}

Array Array::swapped(int first, int second) const {
  Array view = *this;
  view.source_ = nullptr;
  std::swap(view.sizes_[position(first)], view.sizes_[position(second)]);
  std::swap(view.strides_[position(first)], view.strides_[position(second)]);
  return view;
}

Array Array::sliced(int axis, Index start, Index count, Index step) const {
  Array view = *this;
  view.source_ = nullptr;
  view.data_ += start * stride(axis) * item_size_;
  view.sizes_[position(axis)] = count;
  view.strides_[position(axis)] *= step;
  return view;
}

Array Array::without_axis(int axis) const {
  Array view = *this;
  view.source_ = nullptr;
  view.sizes_.erase(axis);
  view.strides_.erase(axis);
  return view;
}

Array Array::with_axis(int axis) const {
  Array view = *this;
  view.source_ = nullptr;
  view.sizes_.insert(axis, 1);
  view.strides_.insert(axis, 0);
  return view;
}

Array Array::as_parts() const {
  require(dtype_ == DType::C64, "only a complex array has parts");
  Array view = *this;
  view.source_ = nullptr;
  view.dtype_ = DType::F32;
  std::tie(view.type_number_, view.item_size_) = kTypes[int(DType::F32)];
  for (int axis = 0; axis < rank(); ++axis) view.strides_[axis] *= 2;
  view.sizes_.push(2);
  view.strides_.push(1);
  return view;
}

bool Array::overlaps(const Array& other) const {
  const auto extent = [](const Array& x) {
    std::pair<const char*, const char*> ends{x.data_, x.data_ + x.item_size_};
    for (int axis = 0; axis < x.rank(); ++axis) {
      (x.stride(axis) < 0 ? ends.first : ends.second) +=
          (x.size(axis) - 1) * x.stride(axis) * x.item_size_;
    }
    return ends;
  };
  if (count() == 0 || other.count() == 0) return false;
  const auto ours = extent(*this), theirs = extent(other);
  return ours.first < theirs.second && theirs.first < ours.second;
}

Destinations::Destinations(std::span<const Array> arrays) { destinations = arrays; }
Destinations::~Destinations() { destinations = {}; }

Dims broadcast(const Array& a, const Array& b, int skipped) {
  Dims shape;
  for (int axis = -std::max(a.rank(), b.rank()); axis < -skipped; ++axis) {
    const Index left = a.size(axis), right = b.size(axis);
    require(left == right || left == 1 || right == 1, "the operands do not broadcast");
    shape.push(left == 1 ? right : left);
  }
  return shape;
}

}  // namespace sg
