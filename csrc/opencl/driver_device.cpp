#include "opencl/driver_device.h"

#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "core/arithmetic.h"
#include "core/error.h"
#include "opencl/driver_mark.h"
#include "opencl/driver_program.h"
#include "opencl/handles.h"
#include "opencl/idle_memory.h"

namespace torch_accel::opencl {
namespace {

cl_bool blocks(Wait wait) { return wait == Wait::kYes ? CL_TRUE : CL_FALSE; }

using Context = std::shared_ptr<std::remove_pointer_t<cl_context>>;
using Queue = Owned<cl_command_queue, &Api::clReleaseCommandQueue>;

class DriverDevice final : public Device {
 public:
  DriverDevice(Context context, cl_device_id device, DeviceInfo info, DriverDevice* first = nullptr)
      : first_(first == nullptr ? *this : *first),
        info_(std::move(info)),
        device_(device),
        context_(std::move(context)),
        queue_(make_queue(0)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Mem> buffer(size_t bytes, void* host) override {
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (host != nullptr ? CL_MEM_USE_HOST_PTR : 0);
    return retry_if_full(first_, [&] {
      return std::make_unique<DriverMem>(
          create("clCreateBuffer", api().clCreateBuffer, context_.get(), flags, bytes, host));
    });
  }

  std::unique_ptr<Mem> image(const ImageFormat& format, const void* contents) override {
    const cl_image_format texel{CL_RGBA, format.half ? cl_uint{CL_HALF_FLOAT} : cl_uint{CL_FLOAT}};
    cl_image_desc shape{};
    shape.image_type = CL_MEM_OBJECT_IMAGE2D;
    shape.image_width = format.width;
    shape.image_height = format.height;
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (contents != nullptr ? CL_MEM_COPY_HOST_PTR : 0);
    return retry_if_full(first_, [&] {
      return std::make_unique<DriverMem>(create("clCreateImage", api().clCreateImage,
                                                context_.get(), flags, &texel, &shape,
                                                const_cast<void*>(contents)));
    });
  }

  void write(Mem& buffer, std::span<const std::byte> from, Wait wait) override {
    retry_if_full(first_, [&] {
      check(api().clEnqueueWriteBuffer(command().queue, handle_of(buffer), blocks(wait), 0,
                                       from.size(), from.data(), 0, nullptr, nullptr),
            "clEnqueueWriteBuffer");
    });
  }

  // Never repeated: its failure may be that of the kernel whose result it reads.
  void read(const Mem& buffer, std::span<std::byte> to, Wait wait, size_t offset) override {
    const int64_t with_this = commands_ + 1;
    check(api().clEnqueueReadBuffer(command().queue, handle_of(buffer), blocks(wait), offset,
                                    to.size(), to.data(), 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
    if (wait == Wait::kYes) ended_at_ = with_this;
  }

  void fill(Mem& buffer, size_t bytes, std::byte value) override {
    retry_if_full(first_, [&] {
      check(api().clEnqueueFillBuffer(command().queue, handle_of(buffer), &value, 1, 0, bytes, 0,
                                      nullptr, nullptr),
            "clEnqueueFillBuffer");
    });
  }

  void map(Mem& buffer, size_t bytes) override {
    const int64_t with_this = commands_ + 1;
    create("clEnqueueMapBuffer", api().clEnqueueMapBuffer, command().queue, handle_of(buffer),
           CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0U, bytes, 0U, nullptr, nullptr);
    ended_at_ = with_this;
  }

  void unmap(Mem& buffer, void* host) override {
    check(api().clEnqueueUnmapMemObject(command().queue, handle_of(buffer), host, 0, nullptr,
                                        nullptr),
          "clEnqueueUnmapMemObject");
  }

  std::unique_ptr<Program> build_source(const std::string& source,
                                        const std::string& options) override {
    return DriverProgram::from_source(context_.get(), device_, source, options);
  }

  std::unique_ptr<Program> build_binary(const std::string& binary,
                                        const std::string& options) override {
    return DriverProgram::from_binary(context_.get(), device_, binary, options);
  }

  std::string binary_of(const Program& program) override {
    return static_cast<const DriverProgram&>(program).binary();
  }

  void launch(Program& program, const std::string& name, const Grid& grid,
              std::span<const Argument> arguments) override {
    retry_if_full(first_, [&] { enqueue({command().queue}, program, name, grid, arguments); });
  }

  std::unique_ptr<Batch> batch(std::span<const std::vector<size_t>> after) override {
    std::call_once(has_second_queue_,
                   [&] { out_of_order_ = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE); });
    return std::make_unique<EventBatch>(*this, after);
  }

  void flush() override { check(api().clFlush(reachable_queue()), "clFlush"); }
  void finish() override {
    const int64_t so_far = commands_;
    wait_for(reachable_queue());
    ended_at_ = so_far;
  }

  Device& stream(int index) override {
    if (index == 0) return *this;
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<DriverDevice>& other = streams_[index];
    if (!other) other = std::make_unique<DriverDevice>(context_, device_, info_, this);
    return *other;
  }

  void finish_all_streams() override {
    std::vector<Device*> all{this};
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& [index, other] : streams_) {
        if (other) all.push_back(other.get());
      }
    }
    for (Device* each : all) each->finish();
  }

  std::shared_ptr<Mark> mark(bool is_timed) override {
    auto plain = std::make_shared<DriverMark>(reachable_queue());
    if (!is_timed) return plain;
    if (const auto origin = first_.clock_origin()) return timed_by_device(*plain, *origin);
    plain->time_by_host();
    return plain;
  }

  void follow(const Mark& mark) override {
    cl_event event = static_cast<const DriverMark&>(mark).event();
    check(api().clEnqueueBarrierWithWaitList(command().queue, 1, &event, nullptr), "a barrier");
  }

  bool is_idle() override {
    const std::scoped_lock lock(mutex_);
    const int64_t so_far = commands_;
    if (ended_at_ == so_far) return true;
    // A new marker is hardly ever reached at once, so a loop must keep asking the same one.
    if (!polled_ || polled_at_ != so_far) polled_ = mark(false);
    polled_at_ = so_far;
    return polled_->is_reached();
  }

  void lend_queue(const std::function<void(void*)>& use) override { use(command().queue); }

 private:
  struct Order {
    cl_command_queue queue;
    std::span<const cl_event> after{};
    cl_event* event = nullptr;
  };

  // Runs on the second queue, between two markers in the first.
  class EventBatch final : public Batch {
   public:
    EventBatch(DriverDevice& device, std::span<const std::vector<size_t>> after)
        : device_(device), after_(after) {
      cl_event start = nullptr;
      check(api().clEnqueueMarkerWithWaitList(device.command().queue, 0, nullptr, &start),
            "a marker");
      start_.reset(start);
      // A queue's events can be waited for in another only once it has been flushed.
      device.flush();
    }
    ~EventBatch() override {
      try {
        if (!events_.empty()) device_.wait_for(device_.out_of_order_.get());
      } catch (const core::Error&) {  // NOLINT(bugprone-empty-catch): another is on its way.
      }
    }
    EventBatch(const EventBatch&) = delete;
    EventBatch& operator=(const EventBatch&) = delete;

    void launch(Program& program, const std::string& name, const Grid& grid,
                std::span<const Argument> arguments) override {
      std::vector<cl_event> after;
      for (const size_t earlier : after_[events_.size()]) {
        after.push_back(events_[earlier].get());
        is_awaited_[earlier] = true;
      }
      if (after.empty()) after.push_back(start_.get());
      cl_event event = nullptr;
      cl_command_queue queue = device_.out_of_order_.get();
      retry_if_full(device_.first_, [&] {
        device_.enqueue({queue, after, &event}, program, name, grid, arguments);
      });
      events_.emplace_back(event);
      is_awaited_.push_back(false);
    }

    void close() override {
      std::vector<cl_event> last{start_.get()};
      for (size_t i = 0; i < events_.size(); ++i) {
        if (!is_awaited_[i]) last.push_back(events_[i].get());
      }
      check(api().clFlush(device_.out_of_order_.get()), "clFlush");
      check(api().clEnqueueMarkerWithWaitList(device_.command().queue, last.size(), last.data(),
                                              nullptr),
            "a marker");
      events_.clear();
    }

   private:
    DriverDevice& device_;
    std::span<const std::vector<size_t>> after_;
    Event start_;
    std::vector<Event> events_;
    std::vector<bool> is_awaited_;
  };

  void wait_for(cl_command_queue queue) const {
    if (info_.faults.finishes_early) return DriverMark(queue).wait();
    check(api().clFinish(queue), "clFinish");
  }

  void enqueue(const Order& order, Program& program, const std::string& name, const Grid& grid,
               std::span<const Argument> arguments) {
    const auto kernel = static_cast<DriverProgram&>(program).prepare(name, arguments);
    const Triple group = group_within(grid.group, kernel.largest_group);
    std::array<size_t, 3> global{};
    std::array<size_t, 3> local{};
    for (size_t axis = 0; axis < global.size(); ++axis) {
      global[axis] = core::round_up(grid.items[axis], group[axis]);
      local[axis] = group[axis];
    }
    // Before the launch, so that an error always means that there was none.
    const int64_t period = info_.traits.launches_per_flush;
    if (period > 0 && ++launches_ % period == 0) check(api().clFlush(order.queue), "clFlush");
    const cl_int status = api().clEnqueueNDRangeKernel(
        order.queue, kernel.handle, global.size(), nullptr, global.data(), local.data(),
        order.after.size(), order.after.empty() ? nullptr : order.after.data(), order.event);
    if (status != CL_SUCCESS) check(status, "launching " + name);
  }

  [[nodiscard]] Queue make_queue(cl_command_queue_properties properties) const {
    return Queue(create("clCreateCommandQueue", api().clCreateCommandQueue, context_.get(), device_,
                        properties));
  }

  std::optional<Mark::Clock::time_point> clock_origin() {
    std::call_once(has_read_clock_, [&] {
      if (!info_.traits.can_profile) return;
      clock_origin_ = find_clock_origin(make_queue(CL_QUEUE_PROFILING_ENABLE).get());
    });
    return clock_origin_;
  }

  // In a queue of its own, so that no other command pays for profiling.
  std::shared_ptr<Mark> timed_by_device(const DriverMark& plain, Mark::Clock::time_point origin) {
    std::call_once(has_profiling_queue_,
                   [&] { profiling_ = make_queue(CL_QUEUE_PROFILING_ENABLE); });
    auto timed = std::make_shared<DriverMark>(profiling_.get(), plain.event());
    timed->time_by_device(origin);
    // Else later kernels could take the device first, and their time would go uncounted.
    follow(*timed);
    return timed;
  }

  // For one command, which is counted at the end of the statement. Any sooner, and another thread's
  // `finish` would vouch for it.
  struct Command {
    cl_command_queue queue;
    std::atomic<int64_t>& count;
    ~Command() { ++count; }
  };
  Command command() { return {reachable_queue(), commands_}; }

  [[nodiscard]] cl_command_queue reachable_queue() const {
    if (queue_.get_deleter().fork_depth != core::fork_depth()) {
      throw core::Error(
          "this tensor's data is on an OpenCL device, which a forked process cannot reach. Move "
          "it to the CPU before the fork, or start the process with 'spawn'.");
    }
    return queue_.get();
  }

  DriverDevice& first_;  // Stream zero.
  DeviceInfo info_;
  cl_device_id device_;
  Context context_;
  Queue queue_;
  std::once_flag has_second_queue_;
  Queue out_of_order_;
  std::once_flag has_profiling_queue_;
  Queue profiling_;
  std::once_flag has_read_clock_;
  std::optional<Mark::Clock::time_point> clock_origin_;
  std::atomic<int64_t> launches_{0};
  std::atomic<int64_t> commands_{0};
  std::atomic<int64_t> ended_at_{0};

  std::mutex mutex_;
  std::map<int, std::unique_ptr<DriverDevice>> streams_;
  std::shared_ptr<Mark> polled_;
  int64_t polled_at_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_driver_device(cl_platform_id platform, cl_device_id device,
                                           DeviceInfo info) {
  const std::array<cl_context_properties, 3> properties{
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0};
  Context context(create("clCreateContext", api().clCreateContext, properties.data(), 1U, &device,
                         nullptr, nullptr),
                  Releaser<&Api::clReleaseContext>{});
  return std::make_unique<DriverDevice>(std::move(context), device, std::move(info));
}

}  // namespace torch_accel::opencl
