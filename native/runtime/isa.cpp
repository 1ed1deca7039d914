#include "runtime/isa.h"

#include <atomic>
#include <stdexcept>

namespace sg {

namespace baseline {
const Table& table();
}
namespace avx2 {
const Table& table();
}
namespace avx512 {
const Table& table();
}

namespace {

struct Isa {
  const char* name;
  const Table* table;
};

std::vector<Isa> detect() {
  std::vector<Isa> found;
#if defined(SG_X86)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", &avx512::table()});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back({"avx2", &avx2::table()});
  }
#elif defined(__aarch64__)
  found.push_back({"neon", &baseline::table()});
#endif
  found.push_back({"baseline", &baseline::table()});
  return found;
}

// Never destroyed: a daemon thread may be in a kernel while the process exits.
const std::vector<Isa>& supported = *new std::vector<Isa>(detect());
std::atomic<const Isa*> active{&supported.front()};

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

}  // namespace sg
