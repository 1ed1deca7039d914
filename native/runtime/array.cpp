#include "runtime/array.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "runtime/buffer_cache.h"

namespace nb = nanobind;

namespace sg {
namespace {

// NumPy's own, so that `tracemalloc` counts these buffers with other arrays.
constexpr unsigned kTraceDomain = 389047;

DType dtype_of(PyArrayObject* array) {
  if (!PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array)) return DType::Other;
  if (PyArray_TYPE(array) == NPY_FLOAT32) return DType::F32;
  if (PyArray_TYPE(array) == NPY_FLOAT64) return DType::F64;
  return PyArray_ISSIGNED(array) && PyArray_ITEMSIZE(array) == 8 ? DType::I64 : DType::Other;
}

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

std::optional<Array> Array::from(nb::handle object) {
  if (!PyArray_Check(object.ptr())) return std::nullopt;
  auto* const source = reinterpret_cast<PyArrayObject*>(object.ptr());
  Array array;
  array.object_ = nb::borrow(object);
  array.data_ = PyArray_DATA(source);
  array.sizes_ = PyArray_DIMS(source);
  array.strides_ = PyArray_STRIDES(source);
  array.rank_ = PyArray_NDIM(source);
  array.count_ = array.shape().product();
  array.dtype_ = dtype_of(source);
  array.contiguous_ = PyArray_IS_C_CONTIGUOUS(source);
  array.writable_ = PyArray_ISWRITEABLE(source);
  return array;
}

Array Array::empty(const Dims& shape, DType dtype) {
  Index bytes = dtype == DType::F32 ? 4 : 8;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) throw std::bad_alloc();
  }
  void* const buffer = acquire_buffer(bytes);
  tracing::PyTraceMalloc_Track(kTraceDomain, std::uintptr_t(buffer), bytes);
  nb::capsule owner(buffer, [](void* buffer) noexcept {
    tracing::PyTraceMalloc_Untrack(kTraceDomain, std::uintptr_t(buffer));
    release_buffer(buffer);
  });

  const nb::object array = nb::steal(PyArray_SimpleNewFromData(
      shape.rank(), shape.data(), dtype == DType::F32 ? NPY_FLOAT32 : NPY_FLOAT64, buffer));
  if (!array.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                                 owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return *from(array);
}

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
