#pragma once

#include "core/memory.h"
#include "opencl/device.h"

// The streams of the accel devices. Nothing here opens OpenCL: a device that is not open has no
// work to wait for.

namespace torch_accel::opencl {

struct StreamId {
  int device = 0;
  int index = 0;  // Zero is the default stream.
};

// Of this thread.
StreamId current_stream(int device);
void set_current_stream(StreamId stream);
// The others than the default one, in turn.
StreamId next_stream(int device);

bool is_idle(StreamId stream);
void synchronize(StreamId stream);
void synchronize_device(int device);
// Before a fork or the exit. It throws nothing.
void synchronize_all();

// A point in a stream's work.
class StreamEvent {
 public:
  void record(StreamId stream, bool is_timed);
  // What `stream` is given from now on waits for it.
  void hold_back(StreamId stream) const;
  [[nodiscard]] bool is_reached() const { return !mark_ || mark_->is_reached(); }
  void wait() const;
  [[nodiscard]] double milliseconds_since(const StreamEvent& start) const;

 private:
  [[nodiscard]] Mark::Clock::time_point time() const { return mark_ ? mark_->time() : recorded_; }

  int device_ = 0;
  std::shared_ptr<Mark> mark_;  // Null if the device was not open.
  Mark::Clock::time_point recorded_;
};

// Starts copying from `offset` bytes into `from`, on the current stream, and holds `owner` until
// that has ended. Returns false, and does nothing, if the host has the bytes or shares them.
bool start_download(core::Memory& from, size_t offset, std::span<std::byte> to,
                    std::shared_ptr<void> owner);
// Programs written for CUDA count on any blocking read to end these. Nearly free if there is none.
void finish_downloads();

}  // namespace torch_accel::opencl
