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

// Whether products may round their operands to `bf16`.
enum class Precision { kFull, kBf16 };

// Only `f32` is ever rounded, and only by an instruction set that has the means.
template <class T>
struct Products;
template <class T>
const Products<T>& products(Precision precision = Precision::kFull);
template <>
const Products<float>& products(Precision);
template <>
const Products<double>& products(Precision);
bool has_bf16();
// For tests: rounds in software, slowly, on an instruction set that has no other means.
void emulate_bf16(bool is_on);

}  // namespace sg
