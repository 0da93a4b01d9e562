#include "opencl/streams.h"

#include <algorithm>
#include <list>

#include "core/error.h"
#include "core/fork.h"
#include "core/settings.h"
#include "opencl/devices.h"
#include "opencl/mirror.h"
#include "opencl/transfer.h"

namespace torch_accel::opencl {
namespace {

thread_local std::array<uint8_t, core::kMaxDevices> current_indices{};

Device* queue_of(StreamId stream) {
  Device* device = opened_device(stream.device);
  return device == nullptr ? nullptr : &device->stream(stream.index);
}

struct Download {
  std::shared_ptr<Mark> end;
  std::shared_ptr<void> owner;
};

struct Downloads {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::list<Download> running;
  std::atomic<bool> has_any{false};

  // The owners die outside the lock.
  std::list<Download> take_ended() {
    std::list<Download> ended;
    const std::scoped_lock lock(mutex);
    while (!running.empty() && running.front().end->is_reached()) {
      ended.splice(ended.end(), running, running.begin());
    }
    has_any = !running.empty();
    return ended;
  }
};

Downloads& downloads() {
  static auto* instance = new Downloads;
  return *instance;
}

}  // namespace

StreamId current_stream(int device) { return {device, current_indices.at(device)}; }

void set_current_stream(StreamId stream) { current_indices.at(stream.device) = stream.index; }

StreamId next_stream(int device) {
  static std::array<std::atomic<unsigned>, core::kMaxDevices> made{};
  return {device, static_cast<int>(1 + made.at(device)++ % (kStreamCount - 1))};
}

bool is_idle(StreamId stream) {
  Device* queue = queue_of(stream);
  return queue == nullptr || queue->is_idle();
}

void synchronize(StreamId stream) {
  if (Device* queue = queue_of(stream)) queue->finish();
  downloads().take_ended();
}

void synchronize_device(int device) {
  if (Device* opened = opened_device(device)) opened->finish_all_streams();
  downloads().take_ended();
}

void synchronize_all() {
  for (int device = 0; device < core::kMaxDevices; ++device) {
    try {
      synchronize_device(device);
    } catch (const core::Error&) {  // NOLINT(bugprone-empty-catch): the device is lost.
    }
  }
}

void StreamEvent::record(StreamId stream, bool is_timed) {
  Device* queue = queue_of(stream);
  device_ = stream.device;
  mark_ = queue == nullptr ? nullptr : queue->mark(is_timed);
  recorded_ = Mark::Clock::now();
}

void StreamEvent::hold_back(StreamId stream) const {
  if (!mark_) return;
  // An event means nothing in another device's context.
  Device* queue = queue_of(stream);
  const bool is_same_context = opened_device(stream.device) == opened_device(device_);
  if (queue == nullptr || !is_same_context) return mark_->wait();
  queue->follow(*mark_);
}

void StreamEvent::wait() const {
  if (mark_) mark_->wait();
}

double StreamEvent::milliseconds_since(const StreamEvent& start) const {
  return std::chrono::duration<double, std::milli>(time() - start.time()).count();
}

bool start_download(core::Memory& from, size_t offset, std::span<std::byte> to,
                    std::shared_ptr<void> owner) {
  Device* device = opened_device(from.device());
  if (device == nullptr || from.side() != core::Side::kDevice) return false;
  if (device->info().shares_host_pages && core::settings().copies != core::Copies::kSeparate) {
    return false;
  }
  const int stream = current_stream(from.device()).index;
  Device& queue = device->stream(stream);
  download(queue, buffer_of(*device, from, core::Access::kRead, stream), to, Wait::kNo, offset);
  downloads().take_ended();
  Download started{queue.mark(false), std::move(owner)};
  const std::scoped_lock lock(downloads().mutex);
  downloads().running.push_back(std::move(started));
  downloads().has_any = true;
  return true;
}

void finish_downloads() {
  if (!downloads().has_any) return;
  std::vector<std::shared_ptr<Mark>> ends;
  {
    const std::scoped_lock lock(downloads().mutex);
    for (const Download& each : downloads().running) ends.push_back(each.end);
  }
  for (const auto& end : ends) end->wait();
  downloads().take_ended();
}

}  // namespace torch_accel::opencl
