cmake_minimum_required(VERSION 3.18)
project(torch_accel LANGUAGES CXX)

option(TORCH_ACCEL_EXTENSION "Build the Python extension, which needs torch" ON)
option(TORCH_ACCEL_TESTS "Build the C++ tests, which need GoogleTest" OFF)
option(TORCH_ACCEL_WERROR "Treat warnings as errors" OFF)
set(TORCH_ACCEL_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
set(TORCH_ACCEL_OUTPUT_DIR "${PROJECT_SOURCE_DIR}/deviceless/_torch_accel" CACHE PATH
    "Where the extension is put")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include(cmake/requirements.cmake)
include(cmake/unity.cmake)

find_program(CCACHE ccache)
if(CCACHE)
  # The first lets it take files that use a precompiled header, and the second a copy of the tree.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros
      "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
endif()

add_compile_options(-Wall -Wextra -Wno-psabi "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=.")
if(TORCH_ACCEL_WERROR)
  add_compile_options(-Werror)
endif()
if(TORCH_ACCEL_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=${TORCH_ACCEL_SANITIZE} -fno-sanitize-recover=all)
  # With their checks inline, the unrolled kernels take twice as long to compile.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  add_link_options(-fsanitize=${TORCH_ACCEL_SANITIZE})
endif()

# The engines: everything that needs no torch header.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/graph/*.cpp
     csrc/policy/*.cpp csrc/cpu/*.cpp csrc/opencl/*.cpp csrc/engines/*.cpp)

find_path(XXHASH_INCLUDE_DIR xxhash.h HINTS "$ENV{CONDA_PREFIX}/include")
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "xxhash.h was not found. On Debian: apt install libxxhash-dev. "
                      "From conda-forge: xxhash")
endif()

if(TORCH_ACCEL_EXTENSION OR TORCH_ACCEL_TESTS)
  find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h HINTS "$ENV{CONDA_PREFIX}/include")
  if(NOT HIGHWAY_INCLUDE_DIR)
    message(FATAL_ERROR "hwy/highway.h was not found. On Debian: apt install libhwy-dev. "
                        "From conda-forge: libhwy")
  endif()
  require_that_it_compiles(HAS_HIGHWAY_1 "#include <hwy/highway.h>
    int main() { static_assert(HWY_MAJOR >= 1); }"
    "The Highway in ${HIGHWAY_INCLUDE_DIR} is older than 1.0. Install conda-forge's libhwy, or \
unpack a newer release and name its folder in the variable CMAKE_INCLUDE_PATH."
    "${HIGHWAY_INCLUDE_DIR}")
else()
  # That leaves gpu_report, which needs none of the host's kernels.
  set(report_alone ON)
  list(FILTER engine_sources EXCLUDE REGEX
       "/csrc/(cpu/isa|engines/pim/|engines/texture/(host/|engine))")
endif()

find_path(OPENCL_INCLUDE_DIR CL/cl.h HINTS "$ENV{CONDA_PREFIX}/include")
if(OPENCL_INCLUDE_DIR)
  list(FILTER engine_sources EXCLUDE REGEX "/opencl/no_driver\\.cpp$")
elseif(report_alone)
  message(FATAL_ERROR "CL/cl.h was not found. On Debian: apt install opencl-headers")
else()
  message(WARNING "CL/cl.h was not found, so this build cannot use OpenCL. "
                  "On Debian: apt install opencl-headers")
  list(FILTER engine_sources EXCLUDE REGEX "/opencl/(api|driver|driver_[a-z]+)\\.cpp$")
endif()

# The hash asks the CPU before it calls this file.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE csrc/core/hash_avx2.cpp PROPERTY COMPILE_OPTIONS -mavx2)
else()
  list(FILTER engine_sources EXCLUDE REGEX "/hash_avx2\\.cpp$")
endif()
# The simulators round where the device does, so no multiply may be fused with an add.
set(simulated_arithmetic csrc/engines/pim/sim/kernels.cpp csrc/engines/pim/sim/units.cpp)
set_property(SOURCE ${simulated_arithmetic} PROPERTY COMPILE_OPTIONS -ffp-contract=off)

# Adds a file to the list `sources` that holds the text of `folder`/kernels.
function(embed_kernels sources namespace folder)
  get_filename_component(name "${folder}_source.cpp" NAME)
  file(GLOB kernel_files CONFIGURE_DEPENDS "${folder}/kernels/*")
  add_custom_command(
    OUTPUT ${name}
    COMMAND "${CMAKE_COMMAND}" "-DFILES=${kernel_files}" -DNAMESPACE=${namespace} -DOUTPUT=${name}
            -P "${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake"
    DEPENDS ${kernel_files} cmake/embed_kernels.cmake
    VERBATIM)
  set(${sources} ${${sources}} ${name} PARENT_SCOPE)
endfunction()
embed_kernels(engine_sources texture csrc/engines/texture)
embed_kernels(engine_sources opencl::ops csrc/engines/opencl)

find_package(Threads REQUIRED)
add_library(engines STATIC ${engine_sources})
compile_by_folder(engines)
target_include_directories(engines PUBLIC csrc)
target_include_directories(engines SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}" ${HIGHWAY_INCLUDE_DIR})
target_precompile_headers(engines PRIVATE <algorithm> <functional> <map> <memory> <mutex> <set>
                          <span> <sstream> <variant> <vector>)
set_source_files_properties(csrc/core/hash_avx2.cpp ${simulated_arithmetic}
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
target_compile_options(engines PRIVATE -ffp-contract=fast -fno-math-errno)
target_link_libraries(engines PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(OPENCL_INCLUDE_DIR)
  target_include_directories(engines SYSTEM PRIVATE "${OPENCL_INCLUDE_DIR}")
endif()

include(cmake/gpu_report.cmake)

if(TORCH_ACCEL_EXTENSION)
  include(cmake/extension.cmake)
endif()

if(TORCH_ACCEL_TESTS)
  if(CMAKE_CROSSCOMPILING)
    add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  else()
    find_package(GTest REQUIRED)
  endif()
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  if(CMAKE_CROSSCOMPILING)
    # An emulator has no OpenCL runtime, and the instruction set matters only to the host's kernels.
    list(FILTER test_sources INCLUDE REGEX "/tests/cpp/engines/(pim/|texture/host/)")
  endif()
  add_executable(engine_tests ${test_sources})
  compile_by_folder(engine_tests)
  target_include_directories(engine_tests PRIVATE tests/cpp)
  target_include_directories(engine_tests SYSTEM PRIVATE "${HIGHWAY_INCLUDE_DIR}")
  target_compile_options(engine_tests PRIVATE -O1)
  target_precompile_headers(engine_tests PRIVATE <gtest/gtest.h> <filesystem> <random> <thread>)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    # Its wide tiles take minutes to compile on Highway's emulated vectors.
    set_source_files_properties(tests/cpp/engines/pim/every_isa.cpp PROPERTIES
                                COMPILE_OPTIONS -mssse3 SKIP_PRECOMPILE_HEADERS ON)
  endif()
  target_link_libraries(engine_tests PRIVATE testing GTest::gtest_main)

  if(TORCH_ACCEL_SANITIZE MATCHES fuzzer)
    # Not all of the engines, since each file takes long with these checks.
    file(GLOB parsing_sources csrc/core/*.cpp csrc/graph/*.cpp csrc/policy/*.cpp)
    add_executable(fuzz_parsers tests/cpp/fuzz/parsers.cpp ${parsing_sources})
    target_include_directories(fuzz_parsers PRIVATE csrc tests/cpp)
  endif()
endif()
