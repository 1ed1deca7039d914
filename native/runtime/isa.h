// The choice of instruction set.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "simd/table.h"

namespace sg {

// Those this CPU can run, best first.
std::vector<std::string> supported_isas();
void use_isa(const std::string& name);
std::string active_isa();
const Table& active_table();

template <class T>
const Loops<T>& loops() {
  if constexpr (std::is_same_v<T, float>) return active_table().f32;
  else return active_table().f64;
}

}  // namespace sg
