#include "opencl/api.h"

#include <dlfcn.h>

#include <array>
#include <functional>

#include "core/error.h"

namespace torch_accel::opencl {
namespace {

// The ICD loader, and then the libraries of devices that come without one.
constexpr std::array kLibraries{"libOpenCL.so.1",   "libOpenCL.so",    "libOpenCL-pixel.so",
                                "libOpenCL-car.so", "libGLES_mali.so", "libmali.so",
                                "libPVROCL.so"};
constexpr std::array kFolders{"", "/system/vendor/lib64/", "/system/vendor/lib64/egl/"};

template <typename Function>
Function* symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// Gives a library's functions by name. Pixel phones hide theirs until they are asked for.
std::function<void*(const char*)> functions_of(void* library) {
  auto* enable = symbol<void()>(library, "enableOpenCL");
  auto* load_pointer = symbol<void*(const char*)>(library, "loadOpenCLPointer");
  if (enable == nullptr || load_pointer == nullptr) {
    return [library](const char* name) { return dlsym(library, name); };
  }
  enable();
  return load_pointer;
}

std::function<void*(const char*)> open_library() {
  // Oclgrind and tracing tools are preloaded, and must not be bypassed.
  if (dlsym(RTLD_DEFAULT, "clGetPlatformIDs") != nullptr) return functions_of(RTLD_DEFAULT);
  for (const char* folder : kFolders) {
    for (const char* name : kLibraries) {
      void* library = dlopen(core::concat(folder, name).c_str(), RTLD_NOW | RTLD_LOCAL);
      if (library == nullptr) continue;
      // A graphics driver may come without OpenCL.
      if (auto find = functions_of(library); find("clGetPlatformIDs") != nullptr) return find;
    }
  }
  throw core::Error("libOpenCL.so.1 was not found. ", kInstallAdvice);
}

Api load() {
  const auto find = open_library();
  const auto resolve = [&]<typename Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(find(name));
    if (function == nullptr) {
      throw core::Error("the OpenCL library lacks ", name, "; version 1.2 is needed. ",
                        kInstallAdvice);
    }
  };
  Api result{};
#define TORCH_ACCEL_RESOLVE(name) resolve(#name, result.name);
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
  const std::string failure = core::concat(call, " failed with OpenCL error ", status);
  const char* advice = " TORCH_ACCEL_ENABLE=pim to run without OpenCL.";
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
      status == CL_OUT_OF_HOST_MEMORY) {
    throw core::OutOfMemory("", failure, " (out of memory). Use a smaller input, or set", advice);
  }
  throw core::Error("", failure, ". Set", advice);
}

}  // namespace torch_accel::opencl
