// torch.distributed's ops on accel tensors. The process group's CPU back end does the work, on
// copies: it keeps raw pointers while a call is in flight, and accel memory may move meanwhile.

#include "torch/device/device_ops.h"

#ifdef USE_DISTRIBUTED

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/StreamGuard.h>

#include <span>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "torch/device/fallback.h"
#include "torch/runtime/library.h"
#include "torch/trace/values.h"

namespace torch_accel::device {
namespace {

using c10::IValue;
using c10::ivalue::Future;

enum class Role : uint8_t { kInput, kOutput, kInPlace };

// The schemas mark no writes. An op that writes ends in "_", and writes its first argument.
Role role_of(const c10::FunctionSchema& schema, size_t argument) {
  if (argument > 0 || !schema.name().ends_with('_')) return Role::kInput;
  return schema.arguments()[0].name().starts_with("output") ? Role::kOutput : Role::kInPlace;
}

// The host copies of one call's tensors.
class Staging {
 public:
  at::Tensor to_host(const at::Tensor& tensor, Role role) {
    if (!tensor.is_privateuseone()) return tensor;
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    at::Tensor host = at::empty(tensor.sizes(), at::TensorOptions(tensor.dtype()));
    if (role != Role::kOutput) host.copy_(tensor);
    const c10::impl::VirtualGuardImpl device(c10::DeviceType::PrivateUse1);
    copies_.push_back({tensor, host, device.getStream(tensor.device()), role != Role::kInput});
    return host;
  }

  // `value`, with the caller's tensors in place of their copies.
  [[nodiscard]] IValue on_device(const IValue& value) const {
    return trace::replace_tensors(value, [&](const at::Tensor& host) {
      const auto is_its = [&](const Copy& copy) { return copy.host.is_same(host); };
      const auto found = std::ranges::find_if(copies_, is_its);
      return found == copies_.end() ? host : found->device;
    });
  }

  // Copies the results into the caller's tensors, the first time it is called.
  void deliver() {
    // One lock for all, because calls in flight may write parts of the same storage.
    static auto& mutex = *new std::mutex;
    const std::scoped_lock lock(mutex);
    if (is_delivered_) return;
    // As on the CPU, autograd and the version counters see nothing.
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    for (const Copy& copy : copies_) {
      if (!copy.is_written) continue;
      const c10::StreamGuard guard(copy.stream);
      copy.device.copy_(copy.host);
    }
    is_delivered_ = true;
  }

  [[nodiscard]] bool is_delivered() const { return is_delivered_; }

 private:
  struct Copy {
    at::Tensor device, host;
    c10::Stream stream;  // The caller's.
    bool is_written;
  };

  std::vector<Copy> copies_;
  std::atomic<bool> is_delivered_{false};
};

// Delivers on the thread that waits, if one does. The back end's thread would write to a storage
// while the script may be working on another part of it.
class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<c10d::Work> on_host, std::shared_ptr<Staging> staging)
      : Work(-1, on_host->retrieveOpType()),
        on_host_(std::move(on_host)),
        staging_(std::move(staging)) {}

  // A script may drop the handle, and rely on a later barrier.
  ~StagedWork() override {
    if (staging_->is_delivered()) return;
    try {
      getFuture();
    } catch (...) {
      return;  // Work without a future does not finish on the CPU either, unless it is waited for.
    }
  }

  bool wait(std::chrono::milliseconds timeout) override {
    const bool is_done = on_host_->wait(timeout);
    if (is_done) staging_->deliver();
    synchronize();
    return is_done;
  }

  bool isCompleted() override {
    const bool is_over = on_host_->isCompleted();
    if (is_over && on_host_->isSuccess()) staging_->deliver();
    return is_over;
  }

  c10::intrusive_ptr<Future> getFuture() override {
    const c10::intrusive_ptr<Future> future = on_host_->getFuture();
    return future->then(
        [staging = staging_](Future& done) {
          const IValue results = done.value();  // Throws what the back end threw.
          staging->deliver();
          return staging->on_device(results);
        },
        future->elementType());
  }

  std::vector<at::Tensor> result() override {
    const IValue results = on_host_->result();
    isCompleted();
    return staging_->on_device(results).toTensorVector();
  }

  [[nodiscard]] bool isSuccess() const override { return on_host_->isSuccess(); }
  [[nodiscard]] std::exception_ptr exception() const override { return on_host_->exception(); }
  [[nodiscard]] int sourceRank() const override { return on_host_->sourceRank(); }
  [[nodiscard]] uint64_t getSequencenumber() const override {
    return on_host_->getSequencenumber();
  }
  void abort() override { on_host_->abort(); }

 private:
  c10::intrusive_ptr<c10d::Work> on_host_;
  std::shared_ptr<Staging> staging_;
};

void run_on_copies(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto staging = std::make_shared<Staging>();
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = trace::replace_tensors(arguments[i], [&](const at::Tensor& tensor) {
      return staging->to_host(tensor, role_of(schema, i));
    });
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  for (IValue& result : std::span(*stack).last(schema.returns().size())) {
    if (result.isCustomClass()) {
      result = c10::intrusive_ptr<c10d::Work>(
          c10::make_intrusive<StagedWork>(result.toCustomClass<c10d::Work>(), staging));
    } else {
      result = staging->on_device(result);
    }
  }
}

}  // namespace

void register_collectives() {
  // Stock's kernels hand the tensors to a back end that knows the device.
  const runtime::QuietOverrides quiet;
  constexpr auto kKey = c10::DispatchKey::PrivateUse1;
  torch::Library& kernels = runtime::kernels_for(kKey, "c10d");
  for (const auto& name : c10::Dispatcher::singleton().getAllOpNamesForDispatchKey(kKey)) {
    if (!name.name.starts_with("c10d::")) continue;
    kernels.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<run_on_copies>());
  }
}

}  // namespace torch_accel::device

#else

void torch_accel::device::register_collectives() {}

#endif
