// Elementwise work that has no form in `simd/`: on ints and bools, or between dtypes.
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// Memory from another library may hold any byte for true, which a C++ `bool` must not.
using Byte = std::uint8_t;

// Calls body(T{}) with the C++ type of any dtype but `C64` and `Other`.
template <class Body>
Result with_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::F32: return body(float{});
    case DType::F64: return body(double{});
    case DType::I64: return body(std::int64_t{});
    case DType::I32: return body(std::int32_t{});
    case DType::Bool: return body(Byte{});
    default: return std::nullopt;
  }
}

template <class T>
T normal(T x) {
  return std::is_same_v<T, Byte> ? T(x != 0) : x;
}

template <class In, class Out, class Function>
Array map(const Array& x, DType dtype, const Function& function) {
  const Array out = Array::result(x.shape(), dtype), in = contiguous(x);
  parallel_ranges(x.count(), 1, [&](Index begin, Index end) {
    std::transform(in.data<In>() + begin, in.data<In>() + end, out.data<Out>() + begin,
                   [&](In value) { return Out(function(normal(value))); });
  });
  return out;
}

// An operand that has neither one element nor all is first broadcast into a copy.
template <class In, class Out, class Function>
Array map(const Array& a, const Array& b, DType dtype, const Function& function) {
  const Array out = Array::result(broadcast(a, b), dtype);
  const auto dense = [&](const Array& x) {
    if (x.count() == 1 || (x.count() == out.count() && x.contiguous())) return x;
    const Array whole = Array::empty(out.shape(), x.dtype());
    copy_into(whole, x);
    return whole;
  };
  const Array left = dense(a), right = dense(b);
  parallel_ranges(out.count(), 1, [&](Index begin, Index end) {
    const In *const x = left.data<In>(), *const y = right.data<In>();
    const auto run = [&, to = out.data<Out>()](const auto& first, const auto& second) {
      for (Index i = begin; i < end; ++i)
        to[i] = Out(function(normal(first(i)), normal(second(i))));
    };
    const auto each = [](const In* from) { return [=](Index i) { return from[i]; }; };
    const auto one = [](const In* from) { return [value = *from](Index) { return value; }; };
    if (begin == end) return;
    if (right.count() == 1) run(each(x), one(y));
    else if (left.count() == 1) run(one(x), each(y));
    else run(each(x), each(y));
  });
  return out;
}

enum class Family { kArithmetic, kBits, kComparison };

template <class Operation, Family family>
Result on_integers(const Array& a, const Array& b) {
  return with_type(common_dtype(a, b), [&]<class T>(T) -> Result {
    if constexpr (std::is_floating_point_v<T> ||
                  (family == Family::kArithmetic && sizeof(T) == 1)) {
      return std::nullopt;
    } else if constexpr (family == Family::kComparison) {
      return map<T, Byte>(a, b, DType::Bool, Operation());
    } else {
      using Wrapping = std::make_unsigned_t<T>;
      return map<Wrapping, Wrapping>(a, b, a.dtype(), Operation());
    }
  });
}

// Where the second operand of a division or a shift is not from `low` to `high`, the reference
// kernel gives the result or the error.
template <Index low, Index high, auto function>
Result with_bounded_operand(const Array& a, const Array& b) {
  if (common_dtype(a, b) != DType::I64 || !b.contiguous()) return std::nullopt;
  const auto is_within = [](Index n) { return n >= low && n <= high; };
  if (!std::all_of(b.data<Index>(), b.data<Index>() + b.count(), is_within)) return std::nullopt;
  return map<Index, Index>(a, b, DType::I64, function);
}

constexpr auto kShiftLeft = [](Index a, Index b) { return a << b; };
constexpr auto kShiftRight = [](Index a, Index b) { return a >> b; };
constexpr auto kFloorDivide = [](Index a, Index b) { return a / b - (a % b < 0); };
constexpr auto kModulo = [](Index a, Index b) { return a % b + (a % b < 0) * b; };

// Python's `divmod`: the remainder has the sign of the divisor.
template <class T>
std::pair<T, T> divide(T a, T b) {
  T rest = std::fmod(a, b);
  if (b == 0) return {a / b, rest};
  T whole = (a - rest) / b;
  if (rest == 0) {
    rest = std::copysign(T(0), b);
  } else if ((rest < 0) != (b < 0)) {
    rest += b;
    whole -= 1;
  }
  if (whole == 0) return {std::copysign(T(0), a / b), rest};
  const T below = std::floor(whole);  // `whole` is within rounding of a whole number
  return {whole - below > T(0.5) ? below + 1 : below, rest};
}

}  // namespace

Binary integer_kernel(std::string_view name) {
  static const std::map<std::string_view, Binary> kernels = {
      {"add", on_integers<std::plus<>, Family::kArithmetic>},
      {"sub", on_integers<std::minus<>, Family::kArithmetic>},
      {"mul", on_integers<std::multiplies<>, Family::kArithmetic>},
      {"and", on_integers<std::bit_and<>, Family::kBits>},
      {"or", on_integers<std::bit_or<>, Family::kBits>},
      {"xor", on_integers<std::bit_xor<>, Family::kBits>},
      {"lshift", with_bounded_operand<0, 63, kShiftLeft>},
      {"rshift", with_bounded_operand<0, 63, kShiftRight>},
      {"lt", on_integers<std::less<>, Family::kComparison>},
      {"le", on_integers<std::less_equal<>, Family::kComparison>},
      {"gt", on_integers<std::greater<>, Family::kComparison>},
      {"ge", on_integers<std::greater_equal<>, Family::kComparison>},
      {"eq", on_integers<std::equal_to<>, Family::kComparison>},
      {"ne", on_integers<std::not_equal_to<>, Family::kComparison>},
  };
  const auto found = kernels.find(name);
  return found == kernels.end() ? nullptr : found->second;
}

Result invert(const Array& x) {
  return with_type(x.dtype(), [&]<class T>(T) -> Result {
    if constexpr (std::is_floating_point_v<T>) return std::nullopt;
    else return map<T, T>(x, x.dtype(), [](T value) { return sizeof(T) == 1 ? !value : ~value; });
  });
}

Result remainder(const Array& a, const Array& b, bool gives_quotient) {
  if (a.dtype() == DType::I64) {
    constexpr Index kLargest = std::numeric_limits<Index>::max();
    if (a.count() > kSmall) return std::nullopt;  // NumPy divides many by one number without `div`
    return gives_quotient ? with_bounded_operand<1, kLargest, kFloorDivide>(a, b)
                          : with_bounded_operand<1, kLargest, kModulo>(a, b);
  }
  return with_float_type(common_dtype(a, b), [&]<class T>(T) {
    return map<T, T>(a, b, a.dtype(), [=](T x, T y) {
      const auto [quotient, rest] = divide(x, y);
      return gives_quotient ? quotient : rest;
    });
  });
}

Result nan_to_num(const Array& x, double nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  return with_float_type(x.dtype(), [&]<class T>(T) {
    constexpr T kLargest = std::numeric_limits<T>::max();
    const T other = T(nan), high = T(posinf.value_or(kLargest)),
            low = T(neginf.value_or(-kLargest));
    return map<T, T>(x, x.dtype(), [=](T value) {
      return value != value ? other : value > kLargest ? high : value < -kLargest ? low : value;
    });
  });
}

Result astype(const Array& x, DType dtype) {
  if (dtype == DType::C64) return to_complex(x);
  if (dtype == DType::F32 && x.is_narrow()) return widen(x);
  return with_type(x.dtype(), [&]<class In>(In) {
    return with_type(dtype, [&]<class Out>(Out) -> Result {
      // C++ does not say what a float that is out of range gives as an int.
      if (std::is_floating_point_v<In> && std::is_integral_v<Out> && sizeof(Out) > 1) {
        const auto fits = [](In value) { return value > In(-2e9) && value < In(2e9); };
        if (x.count() > kSmall || !x.contiguous() ||
            !std::all_of(x.data<In>(), x.data<In>() + x.count(), fits))
          return std::nullopt;
      }
      return map<In, Out>(x, dtype,
                          [](In value) { return sizeof(Out) == 1 ? In(value != 0) : value; });
    });
  });
}

Result arange(Index start, Index stop, Index step, DType dtype) {
  const auto is_exact = [](Index n) { return n > -(1ll << 52) && n < 1ll << 52; };
  if (!is_exact(start) || !is_exact(stop) || !is_exact(step) || step <= 0 || stop <= start)
    return std::nullopt;
  return with_type(dtype == DType::Bool ? DType::Other : dtype, [&]<class T>(T) -> Result {
    const Index count = ceil_div(stop - start, step);
    if (count > kSmall) return std::nullopt;
    const Array out = Array::result({count}, dtype);
    for (Index i = 0; i < count; ++i) out.data<T>()[i] = T(start + i * step);
    return out;
  });
}

Result linspace(double start, double stop, Index count, DType dtype) {
  const double step = count < 2 ? 0 : (stop - start) / (count - 1);
  if (count > kSmall || !std::isnormal(step)) return std::nullopt;
  return with_float_type(dtype, [&]<class T>(T) {
    const Array out = Array::result({count}, dtype);
    for (Index i = 0; i < count; ++i) out.data<T>()[i] = T(i + 1 < count ? i * step + start : stop);
    return out;
  });
}

Result eye(Index rows, Index columns, Index k, DType dtype) {
  return with_type(k == 0 ? dtype : DType::Other, [&]<class T>(T) {
    const Array out = zeroed(Array::result({rows, columns}, dtype));
    for (Index i = 0; i < std::min(rows, columns); ++i) out.data<T>()[i * columns + i] = 1;
    return out;
  });
}

Result one_hot(const Array& index, Index classes, DType dtype, Ignored) {
  if (index.dtype() != DType::I64) return std::nullopt;
  const Array dense = contiguous(index);
  const std::int64_t* const at = dense.data<std::int64_t>();
  if (!std::all_of(at, at + dense.count(), [=](Index i) { return i >= 0 && i < classes; }))
    return std::nullopt;  // the reference kernel says which
  return with_type(dtype, [&]<class T>(T) {
    Dims shape = index.shape();
    shape.push(classes);
    const Array out = zeroed(Array::result(shape, dtype));
    for (Index i = 0; i < dense.count(); ++i) out.data<T>()[i * classes + at[i]] = 1;
    return out;
  });
}

}  // namespace sg
