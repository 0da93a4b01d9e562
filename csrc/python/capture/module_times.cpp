#include "python/capture/module_times.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>
#include <c10/util/flat_hash_map.h>
#include <frameobject.h>
#include <torch/csrc/autograd/python_variable.h>

#include <map>
#include <set>

#include "core/text.h"
#include "python/backward_passes.h"

namespace torch_accel::capture {

namespace py = pybind11;
namespace meter = runtime::meter;
using meter::Ticks;

// NOLINTBEGIN(misc-use-internal-linkage): ModuleNode has members of these types.
struct Times {
  int64_t calls = 0;
  int64_t captured_calls = 0;
  int64_t training_calls = 0;  // Of a module that computes something else after `eval()`.
  Ticks all = 0;
  Ticks captured = 0;   // Also in its parts.
  Ticks recording = 0;  // In outermost calls that have recorded gradients.
  meter::ByActivity by_activity{};

  void operator+=(const Times& more) {
    calls += more.calls;
    captured_calls += more.captured_calls;
    training_calls += more.training_calls;
    all += more.all;
    captured += more.captured;
    recording += more.recording;
    for (size_t i = 0; i < by_activity.size(); ++i) by_activity[i] += more.by_activity[i];
  }
};

// A module's calls, split at the backward passes.
struct Rounds {
  Times last;                         // Since the last pass.
  std::map<int64_t, int64_t> passes;  // By the number of calls that led up to each.
  int64_t passes_seen = 0;

  Rounds& updated() {
    if (std::exchange(passes_seen, backward_passes()) != backward_passes() && last.calls > 0)
      ++passes[std::exchange(last, {}).calls];
    return *this;
  }

  void take_over(Rounds& other) {
    updated().last += other.updated().last;
    for (const auto& [calls, count] : other.passes) passes[calls] += count;
    other = {};
  }
};

// NOLINTEND(misc-use-internal-linkage)

// All modules of one class at one place in a tree. Never freed.
struct ModuleNode {
  // Empty for a module that its caller does not hold. For a root, the line that first called it.
  std::string name;
  std::string kind;
  bool is_held = false;  // By a module, under that name.
  bool has_modes = false;
  int64_t matrix_bytes = 0;
  int64_t instances = 0;
  Times times{};
  Rounds rounds{};
  std::string reason{};
  std::vector<ModuleNode*> children{};
  std::map<std::pair<std::string, std::string>, ModuleNode*> by_name{};
};

struct ModuleTimer::OfThread {
  std::vector<ModuleNode*> open;
  Ticks captured = 0;
};

namespace {

// The modules that are alive.
auto& known() {
  static auto* modules = new ska::flat_hash_map<const PyObject*, ModuleNode*>;
  return *modules;
}

// Its children are the roots, and its times those of the outermost calls.
ModuleNode& top() {
  static auto* node = new ModuleNode;
  return *node;
}

thread_local ModuleTimer::OfThread this_thread;

std::string text_of(py::handle text) {
  if (!PyUnicode_Check(text.ptr())) return "?";
  return py::reinterpret_steal<py::bytes>(
      PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
}

// Null if there is none. `getattr` could run the program's code.
PyObject* item_of(PyObject* dict, const char* name) {
  return dict != nullptr && PyDict_Check(dict) ? PyDict_GetItemString(dict, name) : nullptr;
}

PyObject* attribute_of(PyObject* module, const char* name) {
  PyObject** dict = _PyObject_GetDictPtr(module);
  return dict == nullptr ? nullptr : item_of(*dict, name);
}

py::list items_of(PyObject* dict) {
  if (dict == nullptr || !PyDict_Check(dict)) return py::list(0);
  return py::reinterpret_steal<py::list>(PyDict_Items(dict));
}

// Dropout, a layer with dropout inside, or a norm with running statistics.
bool has_modes(PyObject* module) {
  const auto is_positive = [&](const char* name) {
    PyObject* value = attribute_of(module, name);
    return value != nullptr && PyFloat_Check(value) && PyFloat_AS_DOUBLE(value) > 0;
  };
  const PyObject* mean = item_of(attribute_of(module, "_buffers"), "running_mean");
  return (is_positive("p") && attribute_of(module, "inplace") != nullptr) ||
         is_positive("dropout") || (mean != nullptr && mean != Py_None);
}

// An embedding's table is only looked up.
int64_t matrix_bytes_of(PyObject* module) {
  if (attribute_of(module, "num_embeddings") != nullptr) return 0;
  int64_t bytes = 0;
  for (const py::handle item : items_of(attribute_of(module, "_parameters"))) {
    PyObject* weight = PyTuple_GET_ITEM(item.ptr(), 1);
    if (!THPVariable_CheckExact(weight)) continue;
    const at::Tensor& tensor = THPVariable_Unpack(weight);
    if (tensor.dim() == 2) bytes += tensor.numel() * tensor.element_size();
  }
  return bytes;
}

// The innermost line outside the installed packages, or else the innermost one.
std::string calling_line() {
  std::string innermost;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const std::string file = text_of(frame.attr("f_code").attr("co_filename"));
    std::string line = core::concat(file, ":", PyFrame_GetLineNumber(raw));
    if (file.find("-packages/") == std::string::npos) return line;
    if (innermost.empty()) innermost = std::move(line);
    frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return innermost;
}

ModuleNode& child_of(ModuleNode& parent, const std::string& name, PyObject* module) {
  const std::string kind = Py_TYPE(module)->tp_name;
  ModuleNode*& child = parent.by_name[{name, kind}];
  if (child == nullptr) {
    child = new ModuleNode{name, kind, &parent != &top() && !name.empty()};
    parent.children.push_back(child);
  }
  return *child;
}

PyObject* forget(PyObject* address, PyObject* reference) {
  known().erase(static_cast<PyObject*>(PyLong_AsVoidPtr(address)));
  Py_DECREF(reference);
  Py_RETURN_NONE;
}

ModuleNode* node_of(const PyObject* module) {
  const auto found = known().find(module);
  return found == known().end() ? nullptr : found->second;
}

void watch(PyObject* module, ModuleNode& node) {
  static PyMethodDef definition{"forget", forget, METH_O, nullptr};
  if (node_of(module) == nullptr) {
    const py::int_ address(reinterpret_cast<uintptr_t>(module));
    const auto callback =
        py::reinterpret_steal<py::object>(PyCFunction_New(&definition, address.ptr()));
    std::ignore = py::weakref(module, callback).release();  // Until `forget`.
  }
  known()[module] = &node;
}

// Names a module and its parts. One that has been called on its own moves here with its times, as
// an encoder does that `generate` has called before the model around it.
void adopt(PyObject* module, ModuleNode& node, std::set<const PyObject*>& seen) {
  ModuleNode* before = node_of(module);
  if (before != nullptr && before->instances == 1) {
    node.times += std::exchange(before->times, {});
    if (before != &node) node.rounds.take_over(before->rounds);
    node.reason = before->reason;
    before->matrix_bytes = 0;
  }
  watch(module, node);
  ++node.instances;
  node.has_modes = has_modes(module);
  node.matrix_bytes = matrix_bytes_of(module);
  for (const py::handle item : items_of(attribute_of(module, "_modules"))) {
    PyObject* part = PyTuple_GET_ITEM(item.ptr(), 1);
    if (PyType_SUPPORTS_WEAKREFS(Py_TYPE(part)) == 0) continue;  // Such as None.
    const ModuleNode* place = node_of(part);
    const bool has_an_owner = before == nullptr && place != nullptr && place->is_held;
    if (has_an_owner || !seen.insert(part).second) continue;
    adopt(part, child_of(node, text_of(PyTuple_GET_ITEM(item.ptr(), 0)), part), seen);
  }
}

ModuleNode* place(PyObject* module, const std::vector<ModuleNode*>& callers) {
  if (ModuleNode* node = node_of(module)) return node;
  ModuleNode& node = callers.empty() ? child_of(top(), calling_line(), module)
                                     : child_of(*callers.back(), "", module);
  std::set<const PyObject*> seen{module};
  adopt(module, node, seen);
  return &node;
}

py::dict to_python(const ModuleNode& node, double seconds_per_tick) {
  using namespace py::literals;
  const auto seconds = [&](Ticks ticks) { return static_cast<double>(ticks) * seconds_per_tick; };
  const auto text = [](const std::string& bytes) {
    return py::bytes(bytes).attr("decode")("utf-8", "backslashreplace");
  };
  const Times times = node.times;
  Rounds rounds = node.rounds;
  const Times& last = rounds.updated().last;
  const py::dict last_round("calls"_a = last.calls, "training_calls"_a = last.training_calls,
                            "uncaptured_seconds"_a = seconds(last.all - last.captured),
                            "recording_seconds"_a = seconds(last.recording));
  py::dict passes;
  for (const auto& [calls, count] : rounds.passes) passes[py::int_(calls)] = count;
  py::list by_activity;
  for (const Ticks ticks : times.by_activity) by_activity.append(seconds(ticks));
  return py::dict("name"_a = text(node.name), "kind"_a = text(node.kind), "calls"_a = times.calls,
                  "captured_calls"_a = times.captured_calls,
                  "training_calls"_a = times.training_calls, "seconds"_a = seconds(times.all),
                  "captured_seconds"_a = seconds(times.captured),
                  "recording_seconds"_a = seconds(times.recording), "by_activity"_a = by_activity,
                  "matrix_bytes"_a = node.matrix_bytes, "reason"_a = text(node.reason),
                  "last_round"_a = last_round, "passes_by_calls"_a = passes);
}

py::list children_to_python(const ModuleNode& node, double seconds_per_tick) {
  py::list children;
  // A copy, since making objects can let another thread in.
  for (const ModuleNode* child : std::vector(node.children)) {
    const py::dict entry = to_python(*child, seconds_per_tick);
    entry["children"] = children_to_python(*child, seconds_per_tick);
    children.append(entry);
  }
  return children;
}

}  // namespace

ModuleTimer::ModuleTimer(PyObject* module)
    : thread_(this_thread), node_(place(module, thread_.open)) {
  is_recursive_ = std::ranges::find(thread_.open, node_) != thread_.open.end();
  if (thread_.open.empty() && c10::GradMode::is_enabled())
    autograd_nodes_ = at::sequence_number::peek();
  if (node_->has_modes && attribute_of(module, "training") == Py_True) {
    ++node_->times.training_calls;
    ++node_->rounds.updated().last.training_calls;
  }
  thread_.open.push_back(node_);
  before_ = meter::of_this_thread();
  captured_before_ = thread_.captured;
  captured_calls_before_ = node_->times.captured_calls;
  start_ = meter::now();
}

ModuleTimer::~ModuleTimer() {
  Times call{.calls = 1, .all = std::max<Ticks>(meter::now() - start_, 0)};
  thread_.open.pop_back();
  if (is_recursive_) {
    ++node_->times.calls;
    return;
  }
  const meter::ByActivity& after = meter::of_this_thread();
  for (size_t i = 0; i < after.size(); ++i) call.by_activity[i] = after[i] - before_[i];
  if (node_->times.captured_calls > captured_calls_before_)
    thread_.captured = captured_before_ + call.all - call.by_activity[meter::kPlanning];
  call.captured = thread_.captured - captured_before_;
  if (autograd_nodes_ && at::sequence_number::peek() != autograd_nodes_) call.recording = call.all;
  node_->times += call;
  node_->rounds.updated().last += call;
  if (thread_.open.empty()) top().times += call;
}

void ModuleTimer::note(std::string_view reason) {
  if (this_thread.open.empty()) return;
  ModuleNode& node = *this_thread.open.back();
  if (reason.empty()) {
    ++node.times.captured_calls;
  } else {
    node.reason = reason;
  }
}

py::dict module_times(double seconds_per_tick) {
  py::dict tree = to_python(top(), seconds_per_tick);
  tree["children"] = children_to_python(top(), seconds_per_tick);
  return tree;
}

}  // namespace torch_accel::capture
