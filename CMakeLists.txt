# Builds the native kernels. Where they cannot be built the package installs without them,
# and warns when it is first used.
cmake_minimum_required(VERSION 3.18...3.31)
project(shapegrad LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler: installing shapegrad without its native kernels.")
  return()
endif()
enable_language(CXX)

find_package(Python 3.11 COMPONENTS Interpreter Development.Module NumPy)
if(WIN32 OR NOT Python_FOUND)
  message(WARNING "The native kernels need GCC or Clang, POSIX and the Python headers: "
                  "installing shapegrad without them.")
  return()
endif()
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

file(GLOB sources CONFIGURE_DEPENDS native/kernels/*.cpp native/python/*.cpp native/runtime/*.cpp)
nanobind_add_module(_shapegrad_native NOMINSIZE ${sources})
target_include_directories(_shapegrad_native PRIVATE native)
target_compile_options(_shapegrad_native PRIVATE -Wall)
target_link_libraries(_shapegrad_native PRIVATE Python::NumPy Threads::Threads ${CMAKE_DL_LIBS})

# Compiles native/simd once more, with the flags of one instruction set.
function(add_isa name)
  add_library(simd_${name} OBJECT native/simd/table.cpp)
  set_target_properties(simd_${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(simd_${name} PRIVATE native)
  target_compile_definitions(simd_${name} PRIVATE SG_ISA=${name})
  target_compile_options(simd_${name} PRIVATE -Wall -Wno-psabi -fno-math-errno -ffp-contract=fast ${ARGN})
  target_link_libraries(_shapegrad_native PRIVATE simd_${name})
endfunction()

# On 64-bit Arm the baseline is NEON.
add_isa(baseline)
set(processor "${CMAKE_SYSTEM_PROCESSOR}")
if(CMAKE_OSX_ARCHITECTURES)
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()
if(processor MATCHES "^(x86_64|AMD64|amd64)$")
  add_isa(avx2 -mavx2 -mfma)
  add_isa(avx512 -mavx512f -mavx512dq -mavx512vl -mfma)
  target_compile_definitions(_shapegrad_native PRIVATE SG_X86)
endif()

install(TARGETS _shapegrad_native LIBRARY DESTINATION .)
