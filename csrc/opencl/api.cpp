#include "opencl/api.h"

#include <dlfcn.h>

#include "core/error.h"

namespace torch_accel::opencl {
namespace {

template <typename Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) {
    throw core::Error("the OpenCL library lacks ", name, "; version 1.2 is needed. ",
                      kInstallAdvice);
  }
}

void* open_library() {
  // Oclgrind and tracing tools are preloaded, and must not be bypassed.
  if (dlsym(RTLD_DEFAULT, "clGetPlatformIDs") != nullptr) return RTLD_DEFAULT;
  for (const char* name : {"libOpenCL.so.1", "libOpenCL.so"}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw core::Error("libOpenCL.so.1 was not found. ", kInstallAdvice);
}

Api load() {
  void* library = open_library();
  Api result{};
#define TORCH_ACCEL_RESOLVE(name) resolve(library, #name, result.name);
  TORCH_ACCEL_OPENCL_FUNCTIONS(TORCH_ACCEL_RESOLVE)
#undef TORCH_ACCEL_RESOLVE
  return result;
}

}  // namespace

const Api& api() {
  static const Api loaded = load();
  return loaded;
}

void check(cl_int status, const std::string& call) {
  if (status == CL_SUCCESS) return;
  const bool out_of_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                             status == CL_OUT_OF_RESOURCES || status == CL_OUT_OF_HOST_MEMORY;
  throw core::Error("", call, " failed with OpenCL error ", status,
                    out_of_memory ? " (out of memory). Use a smaller input, or set" : ". Set",
                    " TORCH_ACCEL_ENABLE=pim to run without OpenCL.");
}

}  // namespace torch_accel::opencl
