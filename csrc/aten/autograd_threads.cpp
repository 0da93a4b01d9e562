#include "aten/autograd_threads.h"

#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <atomic>

#include "aten/allocator.h"
#include "aten/backend.h"
#include "core/settings.h"

namespace torch_accel::aten {
namespace {

std::atomic<bool> autograd_may_have_threads{false};

}  // namespace

void note_devices_counted() { autograd_may_have_threads = true; }

void keep_backward_on_this_thread() {
  thread_local bool is_done = false;
  // Leaving inference mode restores autograd's whole state.
  if (is_done || c10::InferenceMode::is_enabled()) return;
  is_done = true;
  if (device_count() > 1) return;
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

void drain_autograd_threads() {
  if (!autograd_may_have_threads) return;
  const c10::InferenceMode no_inference(false);
  const c10::AutoGradMode with_gradients(true);
  keep_backward_on_this_thread();
  c10::AutogradState::get_tls_state().set_multithreading_enabled(true);
  // The op below is ours: it must neither open OpenCL nor be reported as a fallback.
  const core::Settings before = core::settings();
  const auto restore = c10::make_scope_exit([&] { core::set_settings(before); });
  core::set_settings(core::with_option(core::Settings(), "enable", "0", "enable"));
  // A thread takes its tasks in order, and this one holds no Python object.
  for (int index = 0; index < device_count(); ++index) {
    try {
      at::zeros({}, accel_device(index)).requires_grad_().neg().backward();
    } catch (const c10::Error&) {
      return;  // After a fork, or if autograd started before the device existed: no threads.
    }
  }
}

}  // namespace torch_accel::aten
