// Stands between torch_accel and the OpenCL loader: makes a chosen call fail, and counts handles.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <atomic>
#include <string>

namespace {

std::string victim;  // Empty for every kind of call.
std::atomic<int> calls_to_spare{-1};
std::atomic<int> failures{0};
std::atomic<int> handles{0};
int status = CL_SUCCESS;
bool is_lasting = false;

bool fails(const char* name) {
  if (is_lasting && failures > 0) return true;
  if ((!victim.empty() && victim != name) || calls_to_spare < 0 || calls_to_spare-- > 0)
    return false;
  ++failures;
  return true;
}

template <typename Function>
Function* real(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name));
}

}  // namespace

#define REAL(name) real(name, #name)
#define COMMAND(name, ...) return fails(#name) ? status : REAL(name)(__VA_ARGS__)
#define MAKE(name, counted, ...)                     \
  if (fails(#name)) return *error = status, nullptr; \
  handles += counted;                                \
  return REAL(name)(__VA_ARGS__, error)

extern "C" {

// A lasting failure is a lost device: from then on everything fails.
void arm(const char* name, int spared, int code, int lasts) {
  victim = name;
  status = code;
  is_lasting = lasts != 0;
  failures = 0;
  calls_to_spare = spared;
}
int failure_count() { return failures; }
int handle_count() { return handles; }

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                      cl_int* error) {
  MAKE(clCreateBuffer, 1, context, flags, size, host);
}
cl_mem clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                     const cl_image_desc* shape, void* host, cl_int* error) {
  MAKE(clCreateImage, 1, context, flags, format, shape, host);
}
cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* error) {
  MAKE(clCreateKernel, 1, program, name);
}
void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem mem, cl_bool blocks, cl_map_flags flags,
                         size_t offset, size_t size, cl_uint count, const cl_event* after,
                         cl_event* event, cl_int* error) {
  MAKE(clEnqueueMapBuffer, 0, queue, mem, blocks, flags, offset, size, count, after, event);
}
cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* data) {
  COMMAND(clBuildProgram, program, count, devices, options, notify, data);
}
cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  COMMAND(clSetKernelArg, kernel, index, size, value);
}
cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                              const size_t* offset, const size_t* items, const size_t* group,
                              cl_uint count, const cl_event* after, cl_event* event) {
  handles += static_cast<int>(event != nullptr);
  COMMAND(clEnqueueNDRangeKernel, queue, kernel, axes, offset, items, group, count, after, event);
}
cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem mem, cl_bool blocks, size_t offset,
                           size_t size, void* to, cl_uint count, const cl_event* after,
                           cl_event* event) {
  COMMAND(clEnqueueReadBuffer, queue, mem, blocks, offset, size, to, count, after, event);
}
cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem mem, cl_bool blocks, size_t offset,
                            size_t size, const void* from, cl_uint count, const cl_event* after,
                            cl_event* event) {
  COMMAND(clEnqueueWriteBuffer, queue, mem, blocks, offset, size, from, count, after, event);
}
cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem mem, const void* pattern, size_t length,
                           size_t offset, size_t size, cl_uint count, const cl_event* after,
                           cl_event* event) {
  COMMAND(clEnqueueFillBuffer, queue, mem, pattern, length, offset, size, count, after, event);
}
cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem mem, void* host, cl_uint count,
                               const cl_event* after, cl_event* event) {
  COMMAND(clEnqueueUnmapMemObject, queue, mem, host, count, after, event);
}
cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint count, const cl_event* after,
                                   cl_event* event) {
  handles += static_cast<int>(event != nullptr);
  COMMAND(clEnqueueMarkerWithWaitList, queue, count, after, event);
}
cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  COMMAND(clWaitForEvents, count, events);
}
cl_int clFlush(cl_command_queue queue) { COMMAND(clFlush, queue); }
// A failed wait must not leave a real device at work, which a lost one is not.
cl_int clFinish(cl_command_queue queue) {
  const cl_int result = REAL(clFinish)(queue);
  return fails("clFinish") ? status : result;
}

cl_int clReleaseMemObject(cl_mem mem) { return --handles, REAL(clReleaseMemObject)(mem); }
cl_int clReleaseKernel(cl_kernel kernel) { return --handles, REAL(clReleaseKernel)(kernel); }
cl_int clReleaseEvent(cl_event event) { return --handles, REAL(clReleaseEvent)(event); }
}
