#include "torch/device/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include "torch/device/allocator.h"
#include "torch/device/device.h"

namespace torch_accel::device {
namespace {

class GeneratorImpl final : public c10::GeneratorImpl {
 public:
  GeneratorImpl(c10::Device device, at::Generator host)
      : c10::GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        host_(std::move(host)) {}

  [[nodiscard]] const at::Generator& host() const { return host_; }

  void set_current_seed(uint64_t seed) override { locked()->set_current_seed(seed); }
  void set_offset(uint64_t offset) override { locked()->set_offset(offset); }
  [[nodiscard]] uint64_t get_offset() const override { return locked()->get_offset(); }
  [[nodiscard]] uint64_t current_seed() const override { return locked()->current_seed(); }
  uint64_t seed() override { return locked()->seed(); }
  void set_state(const c10::TensorImpl& state) override { locked()->set_state(state); }
  [[nodiscard]] c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return locked()->get_state();
  }

 protected:
  [[nodiscard]] c10::GeneratorImpl* clone_impl() const override {
    return new GeneratorImpl(device_, at::Generator(locked()->clone()));
  }

 private:
  // Callers lock this generator, but kernels lock the one inside.
  struct Locked {
    c10::GeneratorImpl* impl;
    std::unique_lock<std::mutex> lock;
    c10::GeneratorImpl* operator->() const { return impl; }
  };
  [[nodiscard]] Locked locked() const {
    c10::GeneratorImpl* impl = host_.unsafeGetGeneratorImpl();
    return {impl, std::unique_lock(impl->mutex_)};
  }

  at::Generator host_;
};

}  // namespace

at::Generator make_generator(int device) {
  return at::make_generator<GeneratorImpl>(runtime::accel_device(device),
                                           at::detail::createCPUGenerator());
}

const at::Generator& default_generator(int device) {
  static const auto* generators = [] {
    auto* made = new std::vector<at::Generator>;
    for (int index = 0; index < device_count(); ++index) {
      made->push_back(make_generator(index));
      // The script may have called torch.manual_seed before it imported us.
      made->back().set_current_seed(at::detail::getDefaultCPUGenerator().current_seed());
    }
    return made;
  }();
  return generators->at(device);
}

at::Generator host_generator(const at::Generator& generator) {
  const auto* ours = dynamic_cast<const GeneratorImpl*>(generator.unsafeGetGeneratorImpl());
  return ours == nullptr ? generator : ours->host();
}

uint64_t draw_seed(int device) {
  at::Generator host = host_generator(default_generator(device));
  const std::scoped_lock lock(host.mutex());
  return host.get<at::CPUGeneratorImpl>()->random64();
}

void seed_generator(int index, uint64_t seed) {
  at::Generator(default_generator(index)).set_current_seed(seed);
}

uint64_t generator_seed(int index) { return default_generator(index).current_seed(); }

std::string generator_state(int index) {
  const at::Tensor state = default_generator(index).get_state();
  return {static_cast<const char*>(state.const_data_ptr()), state.nbytes()};
}

void set_generator_state(int index, const std::string& state) {
  const at::Tensor bytes = at::detail::empty_cpu({std::ssize(state)}, at::kByte);
  std::ranges::copy(state, static_cast<char*>(bytes.data_ptr()));
  at::Generator(default_generator(index)).set_state(bytes);
}

}  // namespace torch_accel::device
