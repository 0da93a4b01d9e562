#include "torch/explain/profiler.h"

#include <libkineto.h>
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>

#include <chrono>

#include "core/fork.h"
#include "torch/runtime/observer.h"

namespace torch_accel::explain {
namespace {

using libkineto::ActivityType;
using libkineto::GenericTraceActivity;

// The kernels of the session that is running, if any.
struct Track {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::vector<GenericTraceActivity>* kernels = nullptr;
};

Track& track() {
  static auto* instance = new Track;
  return *instance;
}

// The host ranges that this thread is in, to which a kernel's time is credited.
thread_local std::vector<uint64_t> open_ranges;

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

class Session final : public libkineto::IActivityProfilerSession {
 public:
  Session() = default;
  ~Session() override { stop(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void start() override {
    const std::scoped_lock lock(track().mutex);
    track().kernels = &kernels_;
  }
  void stop() override {
    const std::scoped_lock lock(track().mutex);
    if (track().kernels == &kernels_) track().kernels = nullptr;
  }

  void processTrace(libkineto::ActivityLogger& logger) override {
    for (const GenericTraceActivity& kernel : kernels_) kernel.log(logger);
  }
  void processTrace(libkineto::ActivityLogger& logger,
                    libkineto::getLinkedActivityCallback range_of, int64_t /*start*/,
                    int64_t /*end*/) override {
    for (GenericTraceActivity& kernel : kernels_) kernel.linked = range_of(kernel.id);
    processTrace(logger);
  }

  void pushCorrelationId(uint64_t id) override { open_ranges.push_back(id); }
  void popCorrelationId() override {
    if (!open_ranges.empty()) open_ranges.pop_back();
  }

  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override {
    return std::make_unique<libkineto::DeviceInfo>(0, 0, "accel", "accel");
  }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override {
    return {{0, 0, 0, "kernels"}};
  }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return nullptr; }

 private:
  std::vector<GenericTraceActivity> kernels_;
};

class DeviceProfiler final : public libkineto::IActivityProfiler {
 public:
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const std::set<ActivityType>& availableActivities() const override {
    return activities_;
  }
  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const std::set<ActivityType>& wanted, const libkineto::Config& /*config*/) override {
    return wanted.contains(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>() : nullptr;
  }
  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      int64_t /*start*/, int64_t /*duration*/, const std::set<ActivityType>& wanted,
      const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = "accel";
  std::set<ActivityType> activities_{ActivityType::CONCURRENT_KERNEL};
};

class KernelTimer final : public graph::Profiler {
 public:
  void time(const std::string& kernel, const std::function<void()>& run) override {
    runtime::profile_range("accel::kernel::" + kernel, [&] {
      GenericTraceActivity activity;
      activity.startTime = now();
      run();
      activity.endTime = now();
      activity.activityType = ActivityType::CONCURRENT_KERNEL;
      activity.activityName = kernel;
      activity.id = open_ranges.empty() ? 0 : static_cast<int32_t>(open_ranges.back());
      const std::scoped_lock lock(track().mutex);
      if (track().kernels != nullptr) track().kernels->push_back(std::move(activity));
    });
  }
};

}  // namespace

void register_device_profiler() {
  torch::profiler::impl::PrivateUse1ProfilerRegistry::instance().registerFactory(
      [] { return std::make_unique<DeviceProfiler>(); });
}

void install_kernel_timer() { runtime::kernel_timer = new KernelTimer; }

}  // namespace torch_accel::explain
