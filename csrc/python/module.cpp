#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <utility>

#include "core/background.h"
#include "core/counters.h"
#include "core/disk_cache.h"
#include "core/fork.h"
#include "core/log.h"
#include "core/page_tracking.h"
#include "core/settings.h"
#include "cpu/isa.h"
#include "engines/texture/target.h"
#include "engines/texture/tuner.h"
#include "opencl/devices.h"
#include "python/front_ends.h"
#include "torch/device/autograd_threads.h"
#include "torch/device/device.h"
#include "torch/explain/profiler.h"
#include "torch/frontends/eager_ops.h"
#include "torch/frontends/torchscript/pass.h"
#include "torch/runtime/storage.h"

namespace torch_accel {
namespace {

namespace py = pybind11;

using WithoutGil = py::call_guard<py::gil_scoped_release>;

void start() {
  static bool has_started = false;  // Guarded by the GIL.
  if (has_started) return;
  // Both throw on a bad value, before anything is registered.
  const core::Settings settings = core::settings_from_environment();
  core::device_selectors();
  if (std::exchange(has_started, true)) return;  // Reading a preset may let another thread in.
  core::set_settings(settings);
  core::fork_depth();  // Forks are counted from the first call on.
  core::set_warning_handler([](const std::string& message) { TORCH_WARN(message); });
  explain::install_kernel_timer();
  frontends::install_recurrent_ops();
  frontends::install_attention_op();
  frontends::install_eager_ops();
  frontends::install_vocabulary_ops();
  torchscript::install_pass();
}

void register_device() {
  if (runtime::accel_is_registered) return;
  frontends::install_eager_ops_on_accel();
  device::register_device();
  explain::register_device_profiler();
}

// A bad setting is quoted, and need not be UTF-8.
void translate_bad_value(std::exception_ptr failure) {
  try {
    std::rethrow_exception(std::move(failure));
  } catch (const std::invalid_argument& error) {
    py::set_error(PyExc_ValueError,
                  py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace"));
  }
}

void bind_settings(py::module_& module) {
  py::register_local_exception_translator(translate_bad_value);
  py::class_<core::Settings>(module, "Settings")
      .def("with_option",
           [](core::Settings self, const std::string& name, const std::string& text) {
             return core::with_option(self, name, text, "the option " + name);
           });
  module.def("stop_background", core::stop_background, WithoutGil());
  module.def("option_values", [] { return core::option_values(core::settings()); });
  module.def("settings", core::settings);
  module.def("set_settings", core::set_settings);
  module.def("option_names", core::option_names);
  module.def("stats", core::read_counters);
  module.def("reset_stats", [] {
    keep_counts_for_meter();
    core::reset_counters();
    reset_simulators();
  });
}

void bind_device(py::module_& module) {
  module.def("device_slot_is_taken", device::device_slot_is_taken);
  module.def("register_device", register_device);
  module.def("device_count", device::device_count);
  module.def("current_device", device::current_device);
  module.def("set_current_device", device::set_current_device);
  module.def("seed_generator", device::seed_generator);
  module.def("generator_seed", device::generator_seed);
  module.def("generator_state",
             [](int index) { return py::bytes(device::generator_state(index)); });
  module.def("set_generator_state", device::set_generator_state);
  module.def("drain_autograd_threads", device::drain_autograd_threads, WithoutGil());
}

void bind_machine(py::module_& module) {
  py::class_<opencl::DeviceInfo>(module, "OpenclDevice")
      .def_readonly("name", &opencl::DeviceInfo::name)
      .def_readonly("driver", &opencl::DeviceInfo::driver)
      .def_readonly("is_gpu", &opencl::DeviceInfo::is_gpu)
      .def_readonly("compute_units", &opencl::DeviceInfo::compute_units)
      .def_readonly("max_allocation_bytes", &opencl::DeviceInfo::max_allocation_bytes)
      .def_readonly("shares_host_pages", &opencl::DeviceInfo::shares_host_pages)
      .def_readonly("has_out_of_order_queues", &opencl::DeviceInfo::has_out_of_order_queues)
      .def_property_readonly("can_run_cpu_kernels", &opencl::DeviceInfo::can_run_cpu_kernels)
      .def_readonly("max_image_width", &opencl::DeviceInfo::max_image_width)
      .def_readonly("max_image_height", &opencl::DeviceInfo::max_image_height);
  module.def("opencl_devices", opencl::installed_devices, WithoutGil());
  module.def("opencl_device", [](int index) { return opencl::device(index).info(); }, WithoutGil());
  module.def("pim_isa", [] { return cpu::isa_name(cpu::supported_isas().back()); });
  // Of CPU tensors, once `auto` has had its say.
  module.def(
      "textures_use_opencl",
      [] {
        graph::Context context{core::settings()};
        context.settings.placement = core::Placement::kAlways;
        return texture::uses_opencl(context);
      },
      WithoutGil());
  module.def("page_tracking_problem", core::page_tracking_problem);
  module.def("cache_folder", [] { return py::bytes(core::cache_folder().string()); });
}

void bind_tuner(py::module_& module) {
  using texture::Tuner;
  py::class_<Tuner::Result>(module, "TunerResult")
      .def_readonly("label", &Tuner::Result::label)
      .def_readonly("choice", &Tuner::Result::choice)
      .def_readonly("launches", &Tuner::Result::launches)
      .def_readonly("multiply_adds", &Tuner::Result::multiply_adds)
      .def_readonly("default_seconds", &Tuner::Result::default_seconds)
      .def_readonly("best_seconds", &Tuner::Result::best_seconds);
  py::class_<Tuner, std::shared_ptr<Tuner>>(module, "Tuner")
      .def(py::init())
      .def("end_round", &Tuner::end_round)
      .def("rounds_left", &Tuner::rounds_left, py::arg("only_finals") = false)
      .def("start_finals", &Tuner::start_finals)
      .def("results", &Tuner::results)
      .def("save", [](const Tuner& self) { self.save(core::DiskCache(core::cache_folder())); });
  module.def("activate_tuner", Tuner::activate);
}

}  // namespace
}  // namespace torch_accel

PYBIND11_MODULE(_C, module) {
  module.def("start", torch_accel::start);
  torch_accel::bind_settings(module);
  torch_accel::bind_device(module);
  torch_accel::bind_machine(module);
  torch_accel::bind_tuner(module);
  torch_accel::bind_module_calls(module);
  torch_accel::bind_regions(module);
  torch_accel::bind_steering(module);
  torch_accel::bind_meter(module);
  torch_accel::bind_simulators(module);
}
