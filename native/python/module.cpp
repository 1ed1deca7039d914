// The Python module: `bind`, the kernels, programs of them, and the choice of threads and
// instruction set.
#include "python/bind.h"
#include "python/guard.h"
#include "python/program.h"

using namespace sg;

NB_MODULE(_shapegrad_native, module) {
  nb::set_leak_warnings(false);  // the table of kernels outlives the interpreter
  Array::import_numpy();
  define_bind(module);
  module.def("kernels", [] {
    nb::dict all;
    for (const auto& [name, kernel] : kernel_table()) all[name.c_str()] = kernel.function;
    return all;
  });
  module.def("fusible", [] {
    nb::dict all;
    for (const auto* f = loops<float>().elementwise; f->name; ++f) all[f->name] = f->inputs;
    return all;
  });
  module.def("changed_rows", &changed_rows);
  nb::class_<Program>(module, "Program")
      .def(nb::init<const nb::tuple&, const nb::tuple&>())
      .def("add", &Program::add)
      .def("write_directly", &Program::write_directly)
      .def("run", &Program::run);
  module.def("empty_like", [](const sg::Array& x) { return x.empty_like().to_numpy(); });
  module.def("release_free_pages", &release_free_pages);
  module.def("make_room_for_numpy", &Array::make_room_for_numpy);
  module.def("buffer_count", &buffer_count);
  module.def("supported_isas", &supported_isas);
  module.def("active_isa", &active_isa);
  module.def("use_isa", &use_isa);
  module.def("has_bf16", &has_bf16);
  module.def("emulate_bf16", &emulate_bf16);
  module.def("start_timing_tasks", &start_timing_tasks);
  module.def("stop_timing_tasks", &stop_timing_tasks);
  module.def("thread_count", &thread_count);
  module.def("set_thread_count", &set_thread_count);
}
