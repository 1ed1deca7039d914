#include "runtime/isa.h"

#include <atomic>
#include <stdexcept>

namespace sg {

#define SG_DECLARE(isa)          \
  namespace isa {                \
  const Table& table();          \
  template <class T>             \
  const Products<T>& products(); \
  }

SG_DECLARE(baseline)
SG_DECLARE(avx2)
SG_DECLARE(avx512)
SG_DECLARE(avx512_bf16)
SG_DECLARE(software_bf16)

#define SG_TABLES(isa) &isa::table(), &isa::products<float>(), &isa::products<double>()

namespace {

struct Isa {
  const char* name;
  const Table* table;
  const Products<float>* f32;
  const Products<double>* f64;
  const Products<float>* bf16 = nullptr;
};

std::vector<Isa> detect() {
  std::vector<Isa> found;
#if defined(SG_X86)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", SG_TABLES(avx512)});
#if defined(SG_AVX512_BF16)
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw"))
      found.back().bf16 = &avx512_bf16::products<float>();
#endif
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back({"avx2", SG_TABLES(avx2)});
  }
#elif defined(__aarch64__)
  found.push_back({"neon", SG_TABLES(baseline)});
#endif
  found.push_back({"baseline", SG_TABLES(baseline)});
  return found;
}

// Never destroyed: a daemon thread may be in a kernel while the process exits.
const std::vector<Isa>& supported = *new std::vector<Isa>(detect());
std::atomic<const Isa*> active{&supported.front()};
std::atomic<bool> emulates_bf16{false};

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : supported) names.push_back(isa.name);
  return names;
}

void use_isa(const std::string& name) {
  for (const Isa& isa : supported) {
    if (name == isa.name) return active.store(&isa);
  }
  throw std::invalid_argument("use_isa: this CPU cannot run " + name);
}

std::string active_isa() { return active.load()->name; }

const Table& active_table() { return *active.load()->table; }

template <>
const Products<float>& products(Precision precision) {
  const Isa& isa = *active.load();
  if (precision == Precision::kFull) return *isa.f32;
  return isa.bf16 ? *isa.bf16 : emulates_bf16 ? software_bf16::products<float>() : *isa.f32;
}

template <>
const Products<double>& products(Precision) {
  return *active.load()->f64;
}

bool has_bf16() { return &products<float>(Precision::kBf16) != &products<float>(); }

void emulate_bf16(bool is_on) { emulates_bf16 = is_on; }

}  // namespace sg
