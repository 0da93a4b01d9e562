#include "opencl/driver_mark.h"

namespace torch_accel::opencl {
namespace {

// The first stamp stays.
Mark::Clock::time_point stamp_now(std::atomic<Mark::Clock::time_point>& stamp) {
  Mark::Clock::time_point none;
  stamp.compare_exchange_strong(none, Mark::Clock::now());
  return stamp;
}

}  // namespace

DriverMark::DriverMark(cl_command_queue queue, bool is_timed) : stamp_(std::make_shared<Stamp>()) {
  cl_event event = nullptr;
  check(api().clEnqueueMarkerWithWaitList(queue, 0, nullptr, &event), "a marker");
  event_.reset(event);
  if (is_timed) {
    const auto on_reached = [](cl_event /*event*/, cl_int /*status*/, void* held) {
      const std::unique_ptr<std::shared_ptr<Stamp>> stamp(
          static_cast<std::shared_ptr<Stamp>*>(held));
      stamp_now(**stamp);
    };
    check(api().clSetEventCallback(event, CL_COMPLETE, on_reached, new std::shared_ptr(stamp_)),
          "clSetEventCallback");
  }
  // Else it might never be reached, and no other queue may wait for it.
  check(api().clFlush(queue), "clFlush");
}

bool DriverMark::is_reached() const {
  if (is_inherited()) return true;
  cl_int status = CL_COMPLETE;
  check(api().clGetEventInfo(event(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status), &status,
                             nullptr),
        "clGetEventInfo");
  if (status < 0) check(status, "a queued command");
  return status == CL_COMPLETE;
}

void DriverMark::wait() const {
  cl_event awaited = event();
  if (!is_inherited()) check(api().clWaitForEvents(1, &awaited), "clWaitForEvents");
}

Mark::Clock::time_point DriverMark::time() const {
  wait();
  // The callback may come after the wait has ended.
  return stamp_now(*stamp_);
}

}  // namespace torch_accel::opencl
