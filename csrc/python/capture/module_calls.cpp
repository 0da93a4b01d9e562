// Every call of an nn.Module passes through here. The function that Python sees stays stock's, and
// only the C pointer that runs it is replaced, so no trace, copy or stack shows anything of ours.

#include <ATen/Context.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/GradMode.h>
#include <dlfcn.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <unordered_map>

#include "core/log.h"
#include "policy/capture_schedule.h"
#include "python/capture/capture.h"
#include "python/capture/module_times.h"
#include "python/front_ends.h"
#include "torch/runtime/dry_run.h"
#include "torch/runtime/stock_scope.h"
#include "torch/runtime/storage.h"
#include "torch/runtime/unusual_dispatch.h"

namespace torch_accel::capture {
namespace {

constexpr size_t kMostCaptures = 8;  // Of one module.
constexpr size_t kMostFreshFindings = 256;

// Set once, and never freed.
vectorcallfunc stock_call = nullptr;
py::handle rehearse, compile, dynamo_callback;

policy::Ration ration;  // The GIL guards it.

double now() {
  static const core::Stopwatch clock;
  return clock.seconds();
}

thread_local int depth = 0;                // Of module calls within module calls.
thread_local bool outer_waits = false;     // For its turn to be rehearsed, with all its parts.
thread_local PyObject* running = nullptr;  // The module whose plan runs.
thread_local PyObject* journal = nullptr;  // A list of (module, why it was not captured).

// Whether the meter hears of this thread's calls.
bool is_timed() { return runtime::meter::is_on() && runtime::DryRun::current() == nullptr; }

// What `capture="full"` wants to know of this thread's calls.
struct Totals {
  int64_t captured_calls = 0;
  double captured_seconds = 0;
  int64_t attempts = 0;  // Also those that have had to wait.
};
thread_local Totals totals;

// What an attempt has found. Its guards name no object, so they may hold for other modules too.
struct Finding {
  py::object keywords;
  std::shared_ptr<const Capture> capture;  // Or else there is a reason.
  std::string reason;
  std::shared_ptr<const Script> guards;  // May be null.
  uint64_t summary = 0;  // Of the call's input, and with a capture of all its tensors.
};

// Those of the outermost call that is running, for a model that repeats its blocks.
thread_local std::vector<Finding> fresh_findings;

struct Call {
  PyObject* function;
  PyObject* const* first;
  size_t count_and_flag;
  PyObject* keywords;  // Their names, or null.

  [[nodiscard]] PyObject* module() const { return *first; }
  [[nodiscard]] std::span<PyObject* const> arguments() const {
    const Py_ssize_t named = keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords);
    return {first, static_cast<size_t>(PyVectorcall_NARGS(count_and_flag) + named)};
  }
  [[nodiscard]] PyObject* pass_to(PyObject* callable) const {
    ++depth;
    PyObject* result = (callable == function ? stock_call : PyObject_Vectorcall)(
        callable, first, count_and_flag, keywords);
    if (--depth == 0) fresh_findings.clear();
    return result;
  }
  [[nodiscard]] bool meets(const Finding& finding, Registers& registers,
                           Script::Memory& memory) const {
    return finding.guards && is_same_constant(keywords, finding.keywords.ptr()) &&
           finding.guards->holds(arguments(), registers, memory);
  }
  [[nodiscard]] bool meets(const Finding& finding, Registers& registers) const {
    Script::Memory none;
    return meets(finding, registers, none);
  }
  [[nodiscard]] bool repeats(const Finding& finding, uint64_t summary) const {
    Registers registers;
    return meets(finding, registers) &&
           finding.summary == (finding.capture ? finding.capture->summarize(registers) : summary);
  }
  void note(const std::string& reason) const {
    if (is_timed()) ModuleTimer::note(reason);
    if (journal != nullptr)
      py::handle(journal).attr("append")(py::make_tuple(py::handle(module()), reason));
  }
};

// The first one, which tells where the call's data is.
const at::Tensor* tensor_among(std::span<PyObject* const> objects, int levels = 3) {
  constexpr size_t kMostObjects = 32;
  for (PyObject* object : objects.first(std::min(objects.size(), kMostObjects))) {
    if (THPVariable_CheckExact(object)) return &THPVariable_Unpack(object);
    const at::Tensor* found = nullptr;
    if (levels > 0 && (PyTuple_Check(object) || PyList_Check(object))) {
      found = tensor_among(
          std::span(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object)), levels - 1);
    } else if (levels > 0 && PyDict_Check(object)) {
      PyObject* value = nullptr;
      for (Py_ssize_t place = 0;
           found == nullptr && PyDict_Next(object, &place, nullptr, &value) != 0;)
        found = tensor_among({&value, 1}, levels - 1);
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

const void* library_of(const void* address) {
  Dl_info found{};
  return dladdr(address, &found) != 0 ? found.dli_fbase : nullptr;
}

// Dynamo's evaluator serves all threads, and stays after an error. So it is asked about this one.
bool evaluates_frames(_PyFrameEvalFunction evaluator) {
  if (evaluator == _PyEval_EvalFrameDefault) return false;
  static _PyFrameEvalFunction of_dynamo = nullptr;
  if (evaluator != of_dynamo) {
    if (library_of(reinterpret_cast<const void*>(evaluator)) !=
        library_of(static_cast<const void*>(&THPVariableClass)))
      return true;
    of_dynamo = evaluator;
  }
  return !dynamo_callback().is_none();
}

// Null if nothing on this thread would miss the Python that a capture skips.
const char* why_python_must_run() {
  // In a plan, the products inside ATen's own ops would stay on the host from the third call on.
  if (core::settings().simulates()) return "a simulator takes the ops one by one";
  PyThreadState* thread = PyThreadState_Get();
  if (thread->c_tracefunc != nullptr) return "a debugger or another trace function is set";
  if (evaluates_frames(_PyInterpreterState_GetEvalFrameFunc(thread->interp)))
    return "torch.compile or a debugger is evaluating frames";
  if (at::impl::torch_function_mode_enabled()) return "a function mode is on";
  return runtime::dispatch_is_plain() ? nullptr : runtime::why_dispatch_is_unusual();
}

std::optional<Finding> find_fresh(const Call& call, uint64_t summary) {
  for (size_t end = fresh_findings.size(); end > 0 && end <= fresh_findings.size(); --end) {
    // A copy, since a guard can run Python.
    if (Finding finding = fresh_findings[end - 1]; call.repeats(finding, summary)) return finding;
  }
  return std::nullopt;
}

Finding find(const Call& call, c10::Device device, uint64_t summary) {
  const auto pay = c10::make_scope_exit([start = now()] { ration.spend(now() - start, now()); });
  const runtime::meter::Span span(runtime::meter::kPlanning);
  py::list arguments;
  for (PyObject* argument : call.arguments()) arguments.append(argument);
  // The collector would walk the whole heap several times, and find nothing.
  const auto collect = c10::make_scope_exit([was_on = PyGC_Disable()] {
    if (was_on != 0) PyGC_Enable();
  });
  Finding finding{py::reinterpret_borrow<py::object>(call.keywords), nullptr, "", nullptr, summary};
  const py::object answer = rehearse(py::handle(call.function), py::tuple(arguments),
                                     finding.keywords ? finding.keywords : py::tuple(), device);
  if (py::isinstance<Capture>(answer)) {
    finding.capture = answer.cast<std::shared_ptr<Capture>>();
    finding.guards = finding.capture->script();
    if (Registers registers; call.meets(finding, registers))
      finding.summary = finding.capture->summarize(registers);
  } else {
    std::tie(finding.reason, finding.guards) =
        answer.cast<std::pair<std::string, std::shared_ptr<Script>>>();
    if (core::logs(core::LogLevel::kInfo))
      core::log(core::LogLevel::kInfo, core::concat(Py_TYPE(call.module())->tp_name,
                                                    " is not captured: ", finding.reason));
  }
  if (depth > 0 && fresh_findings.size() < kMostFreshFindings) fresh_findings.push_back(finding);
  return finding;
}

// The calls of one module in one gradient mode. The GIL guards it, but is let go while a plan runs.
class Site {
 public:
  // Once calls keep gaining nothing, most are not even looked at.
  bool skips_a_call() {
    constexpr int kCallsPerLook = 16;
    if (futile_calls_ < kCallsPerLook || skipped_ + 1 == kCallsPerLook || compiled_ ||
        runtime::is_observed() || runtime::DryRun::current() != nullptr) {
      return false;
    }
    ++skipped_;
    return true;
  }

  // Returns a new reference, or null with an exception.
  PyObject* call(const Call& call, const at::Tensor* input) {
    if (open_calls_++ > 0) is_shared_ = true;
    const auto close = c10::make_scope_exit([this] { --open_calls_; });
    const uint64_t summary = input == nullptr ? 1 : runtime::summarize(*input);
    const c10::Device device = input == nullptr ? c10::Device(c10::kCPU) : input->device();
    const int calls = 1 + std::exchange(skipped_, 0);
    const bool is_metered = core::settings().capture == core::Capture::kFull;
    const double start = is_metered ? now() : 0;
    Found found;
    look_up(call, found);
    bool waits = false;
    if (!found.fits && is_due(call, summary, calls)) {
      ++totals.attempts;
      waits = !attempt(call, device, summary);
      // A new capture gets a plan at once, whatever shapes its tape has seen from other modules.
      for (bool insists = !waits; insists; insists = !found.result && found.outcome.is_deferred) {
        found = {};
        look_up(call, found);
      }
    }
    if (!schedule_.has_attempted() && runtime::DryRun::current() != nullptr)
      runtime::DryRun::current()->is_unsettled = true;
    const bool is_futile = !found.result && !found.outcome.timed && (found.fits || refusal_);
    // Shapes that are not looked at cannot be seen to come again.
    constexpr double kShareOfANewShape = 1.0 / 16;
    const double futility = found.outcome.is_deferred ? kShareOfANewShape : 1;
    futile_calls_ = is_futile ? futile_calls_ + futility : 0;
    if (found.result) {
      core::count(core::Counter::kCapturedCalls);
      ++totals.captured_calls;
      if (is_metered) totals.captured_seconds += now() - start;
      call.note("");
      return found.result.release().ptr();
    }
    if (journal != nullptr || is_timed()) call.note(reason_for(found));
    const auto reset = c10::make_scope_exit(
        [outer = std::exchange(outer_waits, outer_waits || waits)] { outer_waits = outer; });
    return found.outcome.run_stock(
        [&] { return call.pass_to(found.fits ? call.function : successor(call)); });
  }

 private:
  struct Known : Finding {
    int64_t hits = 0;
    Script::Memory memory{};
  };
  struct Found {
    bool fits = false;  // Whether a capture does, even if it has no plan.
    runtime::Outcome outcome;
    py::object result;
  };

  void look_up(const Call& call, Found& found) {
    Registers registers;
    for (size_t i = 0; i < known_.size() && !found.result && !found.outcome.timed; ++i) {
      const std::shared_ptr<Known> known = known_[i];
      if (!call.meets(*known, registers, known->memory)) continue;
      runtime::Outcome outcome = run(call, known, registers);
      if (!outcome.is_traced) continue;
      found.fits = true;
      found.outcome = std::move(outcome);
      if (!found.outcome.results) continue;
      schedule_.note_hit(++known->hits);
      if (i > 0 && i < known_.size()) std::swap(known_[i], known_[i - 1]);
      found.result = known->capture->finish(*found.outcome.results, registers);
    }
  }

  runtime::Outcome run(const Call& call, const std::shared_ptr<Known>& known,
                       Registers& registers) {
    const auto reset =
        c10::make_scope_exit([outer = std::exchange(running, call.module())] { running = outer; });
    try {
      // It reads its state before the plan and writes it after, so it would undo another's writes.
      const auto would_race = [&] { return is_shared_ && known->capture->has_state(); };
      runtime::Outcome outcome = would_race() ? runtime::Outcome{} : known->capture->run(registers);
      if (!would_race()) return outcome;
      return {.reason = {{"it keeps state, and its calls have overlapped"}}};
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      // Python now runs into the same error, or else the plan has assumed too much.
      std::erase(known_, known);
      refusal_.emplace().reason = "its plan has failed: " + core::first_line(error.what());
      return {.reason = {{refusal_->reason}}};
    }
  }

  // A plan rounds differently, so whoever wants the same bits in each call gets it at once.
  static bool hurries() {
    const runtime::DryRun* dry_run = runtime::DryRun::current();
    return (dry_run != nullptr && dry_run->hurries) ||
           at::globalContext().deterministicAlgorithms();
  }

  bool is_due(const Call& call, uint64_t summary, int misses) {
    if (is_attempting_ || !schedule_.note_misses(misses, hurries())) return false;
    if (const auto refusal = refusal_; refusal && call.repeats(*refusal, summary)) {
      schedule_.postpone();
      return false;
    }
    return true;
  }

  // False if it has to wait.
  bool attempt(const Call& call, c10::Device device, uint64_t summary) {
    const bool is_rationed =
        schedule_.can_wait() && runtime::DryRun::current() == nullptr && !hurries();
    if (is_rationed && outer_waits) return false;
    is_attempting_ = true;
    const auto reset = c10::make_scope_exit([this] { is_attempting_ = false; });
    const core::Stopwatch timer;
    std::optional<Finding> fresh = find_fresh(call, summary);
    if (!fresh && is_rationed && !ration.allows(now())) return false;
    Finding finding = fresh ? std::move(*fresh) : find(call, device, summary);
    std::erase_if(known_, [](const auto& known) { return known->hits == 0; });
    refusal_.reset();
    if (finding.capture) {
      known_.resize(std::min(known_.size(), kMostCaptures - 1));
      known_.insert(known_.begin(), std::make_shared<Known>(Known{std::move(finding)}));
    } else {
      refusal_ = std::move(finding);
    }
    schedule_.note_attempt(timer.seconds(), refusal_.has_value());
    return true;
  }

  [[nodiscard]] std::string reason_for(const Found& found) const {
    if (found.outcome.reason) return found.outcome.reason->text;
    if (refusal_) return refusal_->reason;
    return schedule_.has_attempted() ? "something that it reads differs from call to call"
                                     : "it has not been called often enough";
  }

  // What runs a call that no capture fits.
  PyObject* successor(const Call& call) {
    const bool is_left = depth == 0 && schedule_.has_attempted() && !c10::GradMode::is_enabled();
    if (!is_left || core::settings().capture != core::Capture::kFull) return call.function;
    if (!compiled_) compiled_ = compile(py::handle(call.module()));
    return compiled_.ptr();
  }

  std::vector<std::shared_ptr<Known>> known_;
  std::optional<Finding> refusal_;
  policy::CaptureSchedule schedule_;
  double futile_calls_ = 0;  // In a row.
  int skipped_ = 0;
  bool is_attempting_ = false;
  int open_calls_ = 0;
  bool is_shared_ = false;
  py::object compiled_;
};

struct Sites {
  py::object watch;  // A weak reference, which removes them with their module.
  std::array<Site, 2> by_gradient_mode;
};

std::unordered_map<const PyObject*, Sites>& all_sites() {
  static auto* sites = new std::unordered_map<const PyObject*, Sites>;
  return *sites;
}

PyObject* forget_sites(PyObject* address, PyObject* /*reference*/) {
  // Freeing them can run Python, so the map must be whole by then.
  all_sites().extract(static_cast<PyObject*>(PyLong_AsVoidPtr(address)));
  Py_RETURN_NONE;
}

Site* known_site_of(const PyObject* module) {
  const auto found = all_sites().find(module);
  if (found == all_sites().end()) return nullptr;
  return &found->second.by_gradient_mode.at(static_cast<size_t>(c10::GradMode::is_enabled()));
}

Site& new_site_of(PyObject* module) {
  static PyMethodDef definition{"forget", forget_sites, METH_O, nullptr};
  const py::int_ address(reinterpret_cast<uintptr_t>(module));
  const auto callback =
      py::reinterpret_steal<py::object>(PyCFunction_New(&definition, address.ptr()));
  py::object watch = py::weakref(module, callback);
  all_sites()[module].watch = std::move(watch);
  return *known_site_of(module);
}

PyObject* route(PyObject* function, PyObject* const* arguments, size_t count, PyObject* keywords) {
  const core::Settings settings = core::settings();
  if (settings.capture == core::Capture::kOff || PyVectorcall_NARGS(count) == 0 ||
      !(settings.enabled(core::EngineKind::kPim) || settings.enabled(core::EngineKind::kTexture)) ||
      PyType_SUPPORTS_WEAKREFS(Py_TYPE(*arguments)) == 0) {
    return stock_call(function, arguments, count, keywords);
  }
  const Call call{function, arguments, count, keywords};
  Site* site = known_site_of(call.module());
  if (site != nullptr && site->skips_a_call()) return call.pass_to(function);
  try {
    const at::Tensor* input = tensor_among(call.arguments());
    const bool on_accel =
        input != nullptr && input->is_privateuseone() && runtime::accel_is_registered;
    const bool on_cpu = settings.cpu_tensors && (input == nullptr || input->is_cpu());
    if (!on_accel && !on_cpu) return call.pass_to(function);
    if (const char* reason = why_python_must_run()) {
      call.note(reason);
      return call.pass_to(function);
    }
    return (site != nullptr ? *site : new_site_of(call.module())).call(call, input);
  } catch (const std::exception&) {  // Not the unwinding that ends a daemon thread at exit.
    torch::translate_exception_to_python(std::current_exception());
    return nullptr;
  }
}

PyObject* call_module(PyObject* function, PyObject* const* arguments, size_t count,
                      PyObject* keywords) {
  if (!is_timed() || PyVectorcall_NARGS(count) == 0 ||
      PyType_SUPPORTS_WEAKREFS(Py_TYPE(*arguments)) == 0) {
    return route(function, arguments, count, keywords);
  }
  try {
    const ModuleTimer timer(*arguments);
    return route(function, arguments, count, keywords);
  } catch (const std::exception&) {
    torch::translate_exception_to_python(std::current_exception());
    return nullptr;
  }
}

PyObject* call_any_module(PyObject* function, PyObject* const* arguments, size_t count,
                          PyObject* keywords) {
  const auto call = [&] { return call_module(function, arguments, count, keywords); };
  // Dynamo would trace the code that finds the names.
  if (!core::settings().simulates() || PyVectorcall_NARGS(count) == 0 ||
      evaluates_frames(_PyInterpreterState_GetEvalFrameFunc(PyThreadState_Get()->interp))) {
    return call();
  }
  return run_simulated_call(*arguments, call);
}

void intercept(const py::function& function, py::function rehearser, py::function compiler,
               py::function asker) {
  if (stock_call != nullptr || !PyFunction_Check(function.ptr())) return;
  rehearse = rehearser.release();
  compile = compiler.release();
  dynamo_callback = asker.release();
  auto* target = reinterpret_cast<PyFunctionObject*>(function.ptr());
  stock_call = target->vectorcall;
#if PY_VERSION_HEX >= 0x030C0000
  PyFunction_SetVectorcall(target, call_any_module);
#else
  target->vectorcall = call_any_module;
#endif
}

py::object with_journal(const py::list& entries, const py::function& call) {
  const auto reset =
      c10::make_scope_exit([outer = std::exchange(journal, entries.ptr())] { journal = outer; });
  return call();
}

}  // namespace
}  // namespace torch_accel::capture

namespace torch_accel {

void bind_module_calls(pybind11::module_& module) {
  capture::bind_script(module);
  capture::bind_tapes(module);
  capture::bind_captures(module);
  module.def("set_ration", [](double advance_seconds, double share) {
    capture::ration = {advance_seconds, share};
  });
  module.def("intercept_module_calls", capture::intercept);
  module.def("capture_totals", [] {
    const capture::Totals& totals = capture::totals;
    return pybind11::make_tuple(totals.captured_calls, totals.captured_seconds, totals.attempts);
  });
  module.def("with_journal", capture::with_journal);
  module.def("running_module", [] {
    return pybind11::handle(capture::running != nullptr ? capture::running : Py_None);
  });
}

}  // namespace torch_accel
