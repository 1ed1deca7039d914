# Builds the native kernels. Where the tools cannot build them the package installs without them,
# and warns when it is first used. That is decided by small probes and never by the build itself,
# so a mistake in native/ still fails the install.
cmake_minimum_required(VERSION 3.18...3.31)
project(shapegrad LANGUAGES NONE)

# Ends this file. pip hides the output of a build that succeeds, so a module of the extension's name
# keeps the cause, for the warning at import.
macro(install_without_kernels cause)
  message(WARNING "Installing shapegrad without its native kernels: ${cause}.")
  file(WRITE "${PROJECT_BINARY_DIR}/_shapegrad_native.py"
       "raise ImportError('they were not built, because ${cause}')\n")
  install(FILES "${PROJECT_BINARY_DIR}/_shapegrad_native.py" DESTINATION .)
  return()
endmacro()

if(WIN32)
  install_without_kernels("they need POSIX threads, which Windows lacks")
endif()
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  install_without_kernels("no working C++ compiler was found")
endif()
enable_language(CXX)
set(compiler "the compiler, ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION},")
string(REPLACE "GNU" "GCC" compiler "${compiler}")
if(NOT "cxx_std_20" IN_LIST CMAKE_CXX_COMPILE_FEATURES)
  install_without_kernels("${compiler} lacks C++20")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Threads)
if(NOT CMAKE_USE_PTHREADS_INIT)
  install_without_kernels("${compiler} lacks POSIX threads")
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module NumPy)
if(NOT Python_FOUND)
  install_without_kernels("the C headers of Python or of NumPy were not found")
endif()

# The instruction sets, each with its flags. On 64-bit Arm the baseline is NEON.
set(isas baseline)
set(processor "${CMAKE_SYSTEM_PROCESSOR}")
if(CMAKE_OSX_ARCHITECTURES)
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()
if(processor MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND isas avx2 avx512)
endif()
set(simd_flags -fno-math-errno -ffp-contract=fast)
set(avx2_flags -mavx2 -mfma)
set(avx512_flags -mavx512f -mavx512dq -mavx512vl -mfma)

# Sets `lacking` to the first feature whose program does not build, with the flags that follow it.
function(probe feature program)
  if(NOT lacking)
    file(WRITE "${PROJECT_BINARY_DIR}/probe.cpp" "${program}\n")
    try_compile(builds "${PROJECT_BINARY_DIR}/probe" "${PROJECT_BINARY_DIR}/probe.cpp"
                COMPILE_DEFINITIONS ${ARGN} OUTPUT_VARIABLE output)
    if(NOT builds)
      message(STATUS "The probe for ${feature} failed:\n${output}")
      set(lacking "${feature}" PARENT_SCOPE)
    endif()
  endif()
endfunction()

# When native/ starts to use something that an older compiler lacks, it needs a probe here.
probe("std::span from C++20" [[
  #include <span>
  int main() { int x[1] = {}; return std::span<int>(x).front(); }]])
probe("std::bit_cast from C++20" [[
  #include <bit>
  int main() { return std::bit_cast<int>(0.0f); }]])
probe("std::ranges from C++20" [[
  #include <algorithm>
  int main() { int x[1] = {}; return std::ranges::all_of(x, [](int i) { return i > 0; }); }]])
probe("template lambdas from C++20" [[
  int main() { return []<class T>(T x) { return x; }(0); }]])
probe("the vector extensions of GCC and Clang" [[
  typedef float Floats __attribute__((vector_size(16)));
  typedef int Ints __attribute__((vector_size(16)));
  int main() { Floats x{}; return __builtin_convertvector(x < x ? x : x + 1.0f, Ints)[0]; }]]
  ${simd_flags})
if("avx2" IN_LIST isas)
  probe("AVX2 (-mavx2 -mfma)" [[
    #include <immintrin.h>
    int main(int n, char**) {
      const __m256 x = _mm256_set1_ps(float(n)), y = _mm256_fmadd_ps(x, x, x);
      return int(y[0]);
    }]] ${avx2_flags})
  probe("AVX-512 (-mavx512f -mavx512dq -mavx512vl)" [[
    #include <immintrin.h>
    int main(int n, char**) {
      if (!__builtin_cpu_supports("avx512vl")) return 0;
      const __m256 half = _mm256_set1_ps(float(n));
      const __m512 x = _mm512_set1_ps(float(n)), y = _mm512_insertf32x8(x, half, 1);
      return int(y[0]);
    }]] ${avx512_flags})
endif()
if(lacking)
  install_without_kernels("${compiler} lacks ${lacking}")
endif()

find_package(nanobind CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS native/kernels/*.cpp native/python/*.cpp native/runtime/*.cpp)
nanobind_add_module(_shapegrad_native NOMINSIZE ${sources})
target_include_directories(_shapegrad_native PRIVATE native)
target_compile_options(_shapegrad_native PRIVATE -Wall)
target_link_libraries(_shapegrad_native PRIVATE Python::NumPy Threads::Threads ${CMAKE_DL_LIBS})

# native/simd is compiled once for each instruction set, and its products again to round to bf16.
function(add_simd isa)
  add_library(simd_${isa} OBJECT ${ARGN})
  set_target_properties(simd_${isa} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(simd_${isa} PRIVATE native)
  target_compile_definitions(simd_${isa} PRIVATE SG_ISA=${isa})
  target_compile_options(simd_${isa} PRIVATE -Wall -Wno-psabi ${simd_flags} ${${isa}_flags})
  target_link_libraries(_shapegrad_native PRIVATE simd_${isa})
endfunction()
foreach(isa IN LISTS isas)
  add_simd(${isa} native/simd/table.cpp native/simd/product_table.cpp)
endforeach()
set(software_bf16_flags -DSG_BF16 -O1)  # only tests run it
add_simd(software_bf16 native/simd/product_table.cpp)
if("avx512" IN_LIST isas)
  # A compiler that lacks this still builds the rest, and products then stay in f32.
  set(avx512_bf16_flags -DSG_BF16 ${avx512_flags} -mavx512bw -mavx512bf16)
  probe("AVX-512 BF16" [[
    #include <immintrin.h>
    int main(int n, char**) {
      if (!__builtin_cpu_supports("avx512bf16")) return 0;
      const __m512 x = _mm512_set1_ps(float(n));
      return int(_mm512_dpbf16_ps(x, _mm512_cvtne2ps_pbh(x, x), (__m512bh)x)[0]);
    }]] ${avx512_bf16_flags})
  if(NOT lacking)
    add_simd(avx512_bf16 native/simd/product_table.cpp)
    target_compile_definitions(_shapegrad_native PRIVATE SG_AVX512_BF16)
  endif()
endif()
if("avx2" IN_LIST isas)
  target_compile_definitions(_shapegrad_native PRIVATE SG_X86)
endif()

install(TARGETS _shapegrad_native LIBRARY DESTINATION .)
