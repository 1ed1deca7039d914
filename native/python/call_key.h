// The key under which `bind` caches a `Call`. It mirrors `_key` in `shapegrad/_core/bind.py`.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace sg {

// Building one runs no Python code, so under the GIL one instance can serve every thread.
class CallKey {
 public:
  void clear() { words_.clear(), objects_.clear(); }

  // The cache must keep these alive, or another object could come to have the same address.
  void add_identity(void* object) {
    words_.push_back(std::uintptr_t(object));
    objects_.push_back(static_cast<PyObject*>(object));
  }

  // Returns false for a parameter that cannot be a part of a key.
  bool add_parameter(PyObject* x, PyTypeObject* static_class, int depth = 0) {
    if (x == Py_None || x == Py_True || x == Py_False || x == Py_Ellipsis) return add(x);
    if (PyLong_Check(x)) {
      int overflow;
      const long long value = PyLong_AsLongLongAndOverflow(x, &overflow);
      return !overflow && add(kInt) && add(value);
    }
    if (PyFloat_CheckExact(x)) return add(kFloat) && add(PyFloat_AS_DOUBLE(x));
    if (PyUnicode_CheckExact(x)) return add_text(x);
    if (depth == kMaxDepth) return false;

    const auto add_all = [&](PyObject* const* items, Py_ssize_t count) {
      add_identity(Py_TYPE(x));
      add(count);
      for (Py_ssize_t i = 0; i < count; ++i) {
        if (!add_parameter(items[i], static_class, depth + 1)) return false;
      }
      return true;
    };
    if (PyTuple_Check(x) || PyList_CheckExact(x))
      return add_all(PySequence_Fast_ITEMS(x), PySequence_Fast_GET_SIZE(x));
    if (PySlice_Check(x)) {
      const auto* const slice = reinterpret_cast<PySliceObject*>(x);
      PyObject* const bounds[] = {slice->start, slice->stop, slice->step};
      return add_all(bounds, 3);
    }
    if (!PyType_Check(x) && !PyObject_TypeCheck(x, static_class)) return false;
    add(kObject);
    add_identity(x);
    return true;
  }

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(words_[0])};
  }
  const std::vector<PyObject*>& objects() const { return objects_; }

 private:
  enum Tag : std::uint64_t { kInt, kFloat, kText, kObject };  // none is an object's address
  static constexpr int kMaxDepth = 8;

  template <class T>
  bool add(T value) {
    std::uint64_t word = 0;
    __builtin_memcpy(&word, &value, sizeof(value));
    words_.push_back(word);
    return true;
  }

  bool add_text(PyObject* text) {
    if (!PyUnicode_IS_COMPACT_ASCII(text)) return false;
    const std::size_t length = PyUnicode_GET_LENGTH(text);
    add(kText);
    add(length);
    const std::size_t start = words_.size();
    words_.resize(start + length / sizeof(words_[0]) + 1);
    __builtin_memcpy(&words_[start], PyUnicode_DATA(text), length);
    return true;
  }

  std::vector<std::uint64_t> words_;
  std::vector<PyObject*> objects_;
};

}  // namespace sg
