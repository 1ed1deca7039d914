// `bind`, in the extension. Its definition is `shapegrad/_core/bind.py`: read that first.
#pragma once

#include <nanobind/nanobind.h>

namespace sg {

// Adds `bind`, `new_tensor` and `configure_bind` to the module.
void define_bind(nanobind::module_& module);

}  // namespace sg
