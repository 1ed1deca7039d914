// Finds the loops behind `numpy.fft`, so that our own threads can run them on parts of a batch.
#include "python/binding.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>

namespace sg {
namespace {

// NumPy does not promise to keep these ufuncs. If one has gone or changed, the loop is null, and
// the transform is left to `numpy.fft` itself.
FourierLoop find_loop(const char* name, int from, int to) {
  const nb::object fft = nb::module_::import_("numpy.fft");
  const nb::object found = nb::getattr(nb::getattr(fft, "_pocketfft_umath", fft), name, fft);
  if (!found.type().is(nb::module_::import_("numpy").attr("ufunc"))) return {};
  const auto* const ufunc = reinterpret_cast<PyUFuncObject*>(found.ptr());
  const std::string signature = ufunc->core_signature ? ufunc->core_signature : "";
  if (signature != "(n),()->(m)" && signature != "(m),()->(n)") return {};
  for (int i = 0; ufunc->functions && i < ufunc->ntypes; ++i) {
    const char* const types = ufunc->types + 3 * i;
    if (types[0] == from && types[1] == NPY_FLOAT32 && types[2] == to) {
      static_assert(sizeof(npy_intp) == sizeof(Index));
      return {reinterpret_cast<decltype(FourierLoop::run)>(ufunc->functions[i]),
              ufunc->data ? ufunc->data[i] : nullptr};
    }
  }
  return {};
}

}  // namespace

// From the name of a function of `numpy.fft`.
bool read(nb::handle source, Fourier& transform) {
  static std::map<std::string, Fourier> known;
  std::string name;
  if (!nb::try_cast(source, name)) return false;
  if (!known.contains(name)) {
    const bool is_real = name == "rfft", gives_real = name == "irfft";
    const auto loop = [&](const char* of_real) {
      return find_loop(is_real ? of_real : name.c_str(), is_real ? NPY_FLOAT32 : NPY_COMPLEX64,
                       gives_real ? NPY_FLOAT32 : NPY_COMPLEX64);
    };
    const Fourier found{is_real      ? Fourier::kFromReal
                        : gives_real ? Fourier::kToReal
                                     : Fourier::kComplex,
                        loop("rfft_n_even"), loop("rfft_n_odd")};
    known[name] = found;
  }
  transform = known[name];
  return transform.for_even.run && transform.for_odd.run;
}

}  // namespace sg
