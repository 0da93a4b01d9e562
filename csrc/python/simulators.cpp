#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "engines/pim/sim/scheduler.h"
#include "engines/pim/sim/simulator.h"
#include "engines/pim/targets.h"
#include "python/front_ends.h"

namespace torch_accel {
namespace {

namespace py = pybind11;
namespace sim = pim::sim;

// Guarded by the GIL.
std::map<core::PimTarget, sim::Simulator*> simulators;

// The keys are those of a preset's file.
core::PimTarget add_simulator(const std::string& name, const py::dict& values) {
  const auto is = [&](const char* key, const char* word) {
    return values[key].cast<std::string>() == word;
  };
  const auto count = [&](const char* key) { return values[key].cast<int64_t>(); };
  const auto cycles = [&](const std::string& key) { return count(("timing." + key).c_str()); };
  const sim::Preset preset{
      .format = is("format", "fp16") ? sim::Format::kFp16 : sim::Format::kBf16,
      .reduction = is("reduction", "lanes") ? sim::Reduction::kLanes : sim::Reduction::kTree,
      .stacks = count("stacks"),
      .channels = count("channels"),
      .banks = count("banks"),
      .bank_groups = count("bank_groups"),
      .banks_per_unit = count("banks_per_unit"),
      .rows = count("rows"),
      .row_bytes = count("row_bytes"),
      .input_bytes = count("input_bytes"),
      .timing = {.bl = cycles("tBL"),
                 .ccd_s = cycles("tCCD_S"),
                 .ccd_l = cycles("tCCD_L"),
                 .cl = cycles("tCL"),
                 .cwl = cycles("tCWL"),
                 .rcd_rd = cycles("tRCD_RD"),
                 .rcd_wr = cycles("tRCD_WR"),
                 .rp = cycles("tRP"),
                 .ras = cycles("tRAS"),
                 .rc = cycles("tRC"),
                 .rtp = cycles("tRTP"),
                 .wr = cycles("tWR"),
                 .wtr_s = cycles("tWTR_S"),
                 .wtr_l = cycles("tWTR_L"),
                 .rrd = cycles("tRRD"),
                 .faw = cycles("tFAW"),
                 .unit = cycles("tUNIT"),
                 .mode = cycles("tMODE")}};
  auto made = std::make_unique<sim::Simulator>(
      preset, is("method", "fast") ? sim::Method::kFast : sim::Method::kReference);
  sim::Simulator* simulator = made.get();
  const core::PimTarget target = pim::add_target({name, std::move(made)});
  simulators[target] = simulator;
  return target;
}

py::dict to_python(const sim::Account& account) {
  using namespace py::literals;
  const auto cost = [](const sim::Cost& of) {
    return py::make_tuple(of.cycles, of.bus_bytes, of.bank_bytes);
  };
  return py::dict(
      "name"_a = account.name, "origin"_a = account.origin, "outputs"_a = account.outputs,
      "inputs"_a = account.inputs, "rows"_a = account.rows, "products"_a = account.products,
      "vectors"_a = account.vectors, "multiply_adds"_a = account.multiply_adds,
      "host_weights"_a = account.host_weights, "joinable_weights"_a = account.joinable_weights,
      "refused_weights"_a = account.refused_weights, "work"_a = cost(account.work),
      "loads"_a = account.loads, "reloads"_a = account.reloads, "evictions"_a = account.evictions,
      "setup_cycles"_a = account.setup_cycles, "reloading"_a = cost(account.reloading),
      "squared_error"_a = account.squared_error, "squared_norm"_a = account.squared_norm,
      "overflows"_a = account.overflows);
}

py::tuple statement_of(core::PimTarget target) {
  const auto [accounts, rows_in_use] = [simulator = simulators.at(target)] {
    const py::gil_scoped_release without_gil;  // It waits for other threads' products.
    return simulator->statement();
  }();
  py::list listed;
  for (const sim::Account& account : accounts) listed.append(to_python(account));
  return py::make_tuple(listed, rows_in_use);
}

py::list trace_product(core::PimTarget target, int64_t outputs, int64_t inputs) {
  const sim::Preset& preset = simulators.at(target)->preset();
  py::list commands;
  sim::Scheduler(preset, [&](const sim::Command& command) {
    commands.append(py::make_tuple(command.cycle, command.name(), command.all_banks, command.bank,
                                   command.row, command.column));
  }).multiply({preset, outputs, inputs}, false);
  return commands;
}

// Presets are TOML, which Python reads. The settings are only ever parsed under the GIL.
std::optional<core::PimTarget> find_target(const std::string& text) {
  const py::object find =
      py::module_::import("_torch_accel.simulation.presets").attr("find_target");
  return find(py::bytes(text)).cast<std::optional<core::PimTarget>>();
}

}  // namespace

void bind_simulators(py::module_& module) {
  core::set_pim_target_names(
      {find_target, [](core::PimTarget target) { return pim::target_of(target).name; }});
  module.def("add_simulator", add_simulator);
  module.def("simulator_statement", statement_of);
  module.def("trace_product", trace_product);
}

void reset_simulators() {
  const auto all = simulators;
  const py::gil_scoped_release without_gil;
  for (const auto& [target, simulator] : all) simulator->reset();
}

}  // namespace torch_accel
