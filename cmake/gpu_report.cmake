# The references and cases that GoogleTest shares with gpu_report, and that program.
file(GLOB testing_sources CONFIGURE_DEPENDS csrc/testing/*.cpp)
add_library(testing STATIC EXCLUDE_FROM_ALL ${testing_sources})
compile_by_folder(testing)
target_link_libraries(testing PUBLIC engines)

if(NOT OPENCL_INCLUDE_DIR)
  return()
endif()

file(GLOB report_sources CONFIGURE_DEPENDS csrc/gpu_report/*.cpp)
embed_kernels(report_sources gpu_report csrc/gpu_report)
add_executable(gpu_report EXCLUDE_FROM_ALL ${report_sources})
target_include_directories(gpu_report SYSTEM PRIVATE "${OPENCL_INCLUDE_DIR}")
compile_by_folder(gpu_report)
target_link_libraries(gpu_report PRIVATE testing)
# A copy needs only the C library. A driver loads its own libstdc++, and must not bind to this one.
target_link_options(gpu_report PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL
                    LINKER:--gc-sections)

file(STRINGS torch_accel/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9][^\"]*" version "${version}")
if(EXISTS "${PROJECT_SOURCE_DIR}/.git")
  execute_process(COMMAND git describe --always --dirty WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit)
  string(APPEND version " (${commit})")
endif()
set_property(SOURCE csrc/gpu_report/survey.cpp PROPERTY COMPILE_DEFINITIONS
             "TORCH_ACCEL_VERSION=\"${version}\""
             "TORCH_ACCEL_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")
