# The Python extension, built against the torch that Python_EXECUTABLE has installed.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
# at::parallel_for is inline, and runs on one thread without this.
find_package(OpenMP REQUIRED)

# Torch's own CMake package would demand a CUDA toolkit beside a CUDA build of torch.
execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env TORCH_DEVICE_BACKEND_AUTOLOAD=0 "${Python_EXECUTABLE}" -c
          "import torch; print(torch.__path__[0], torch.__version__, \
           torch.distributed.is_available(), sep=';', end='')"
  OUTPUT_VARIABLE torch_facts
  RESULT_VARIABLE torch_missing)
if(torch_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import torch. Install it first.")
endif()
list(GET torch_facts 0 torch_dir)
list(GET torch_facts 1 torch_version)
list(GET torch_facts 2 torch_has_distributed)
# Configure again, and so rebuild, when torch is replaced.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${torch_dir}/version.py")

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS csrc/torch/*.cpp csrc/python/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${extension_sources})
target_include_directories(_C SYSTEM PRIVATE "${torch_dir}/include" "${torch_dir}/include/kineto")
# Their checks quote the file's path.
target_compile_options(_C PRIVATE "-ffile-prefix-map=${torch_dir}=torch")
compile_by_folder(_C)
target_precompile_headers(_C PRIVATE <ATen/core/dispatch/Dispatcher.h> <ATen/core/ivalue.h>
                          <ATen/core/jit_type.h> <torch/library.h> <deque> <future> <map> <span>)
set_source_files_properties(csrc/torch/explain/profiler.cpp PROPERTIES
  COMPILE_DEFINITIONS "USE_KINETO;FMT_HEADER_ONLY" SKIP_PRECOMPILE_HEADERS ON)
if(torch_has_distributed)
  set_source_files_properties(csrc/torch/device/collectives.cpp PROPERTIES COMPILE_DEFINITIONS USE_DISTRIBUTED)
endif()
target_link_directories(_C PRIVATE "${torch_dir}/lib")
target_link_libraries(_C PRIVATE engines torch_python torch_cpu c10 OpenMP::OpenMP_CXX)
# No run-time path: torch is always imported first, which loads its libraries.
set_target_properties(_C PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${TORCH_ACCEL_OUTPUT_DIR}"
  SKIP_BUILD_RPATH ON)
add_custom_command(
  TARGET _C POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E copy torch_version.txt "${TORCH_ACCEL_OUTPUT_DIR}/"
  VERBATIM)
file(WRITE "${PROJECT_BINARY_DIR}/torch_version.txt" "${torch_version}\n")
