#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/python_variable.h>

#include "aten/recurrent_module.h"
#include "python/front_ends.h"
#include "python/values.h"

namespace torch_accel {
namespace {

namespace py = pybind11;
using aten::RecurrentModule;

// Looks a constant name up in a dict. Null if it is missing.
class Key {
 public:
  explicit Key(const char* name) : name_(PyUnicode_InternFromString(name)) {}
  PyObject* operator()(PyObject* dict) const { return PyDict_GetItem(dict, name_); }

 private:
  PyObject* name_;
};

struct Keys {
  std::array<Key, 4> hooks{Key("_forward_hooks"), Key("_forward_pre_hooks"), Key("_backward_hooks"),
                           Key("_backward_pre_hooks")};
  std::array<Key, 4> cell_weights{Key("weight_ih"), Key("weight_hh"), Key("bias_ih"),
                                  Key("bias_hh")};
  Key forward{"forward"}, parameters{"_parameters"}, weights{"_flat_weights"},
      names{"_flat_weights_names"};
  Key mode{"mode"}, nonlinearity{"nonlinearity"};
  // In the order of RecurrentModule::run.
  std::array<Key, 9> layer_settings{Key("bias"),       Key("num_layers"),    Key("dropout"),
                                    Key("training"),   Key("bidirectional"), Key("batch_first"),
                                    Key("input_size"), Key("hidden_size"),   Key("proj_size")};
};

const Keys& keys() {
  static const auto* instance = new Keys;
  return *instance;
}

bool is_text(PyObject* object, const char* text) {
  return object != nullptr && PyUnicode_Check(object) &&
         PyUnicode_CompareWithASCIIString(object, text) == 0;
}

// Each of these appends to `into`, or returns false for anything unusual.

bool add_tensor(PyObject* object, aten::Values& into, bool may_be_none = false) {
  if (object == nullptr) return false;
  if (object == Py_None ? !may_be_none : !THPVariable_CheckExact(object)) return false;
  into.emplace_back(object == Py_None ? c10::IValue() : THPVariable_Unpack(object));
  return true;
}

bool add_number(PyObject* object, aten::Values& into) {
  auto number = object == nullptr ? std::nullopt : number_from_python(object);
  if (number) into.push_back(std::move(*number));
  return number.has_value();
}

bool add_state(PyObject* state, bool is_pair, aten::Values& into) {
  if (!is_pair || state == Py_None)
    return add_tensor(state, into, true) && add_tensor(Py_None, into, true);
  return PyTuple_CheckExact(state) && PyTuple_GET_SIZE(state) == 2 &&
         add_tensor(PyTuple_GET_ITEM(state, 0), into) &&
         add_tensor(PyTuple_GET_ITEM(state, 1), into);
}

bool add_cell_weights(PyObject* parameters, aten::Values& into) {
  return std::ranges::all_of(
      keys().cell_weights, [&](const Key& key) { return add_tensor(key(parameters), into, true); });
}

bool add_layer_weights(PyObject* attributes, PyObject* parameters, aten::Values& into) {
  for (const Key& key : keys().layer_settings) {
    if (!add_number(key(attributes), into)) return false;
  }
  PyObject* weights = keys().weights(attributes);
  PyObject* names = keys().names(attributes);
  if (weights == nullptr || names == nullptr || !PyList_CheckExact(weights) ||
      !PyList_CheckExact(names) || PyList_GET_SIZE(weights) != PyList_GET_SIZE(names)) {
    return false;
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); ++i) {
    // If they differ, `forward` has to bring its list up to date.
    PyObject* weight = PyDict_GetItem(parameters, PyList_GET_ITEM(names, i));
    if (weight != PyList_GET_ITEM(weights, i) || !add_tensor(weight, into)) return false;
  }
  return true;
}

bool has_hooks(PyObject* attributes) {
  return keys().forward(attributes) != nullptr ||
         std::ranges::any_of(keys().hooks, [&](const Key& key) {
           PyObject* hooks = key(attributes);
           return hooks == nullptr || !PyDict_Check(hooks) || PyDict_GET_SIZE(hooks) > 0;
         });
}

// The kinds are numbered as in shortcut.py.
const RecurrentModule* module_for(int64_t kind, PyObject* attributes) {
  using graph::Cell;
  const bool is_cell = kind >= 3;
  if (kind % 3 < 2) return &RecurrentModule::of(kind % 3 == 0 ? Cell::kLstm : Cell::kGru, is_cell);
  PyObject* name = (is_cell ? keys().nonlinearity : keys().mode)(attributes);
  if (is_text(name, is_cell ? "tanh" : "RNN_TANH"))
    return &RecurrentModule::of(Cell::kTanh, is_cell);
  return is_text(name, is_cell ? "relu" : "RNN_RELU") ? &RecurrentModule::of(Cell::kRelu, is_cell)
                                                      : nullptr;
}

py::object try_call(int64_t kind, PyObject* attributes, PyObject* given) {
  const Py_ssize_t count = PyTuple_GET_SIZE(given);
  if (count < 1 || count > 2 || !THPVariable_CheckExact(PyTuple_GET_ITEM(given, 0)))
    return py::none();
  const at::Tensor& input = THPVariable_Unpack(PyTuple_GET_ITEM(given, 0));
  const RecurrentModule* module = module_for(kind, attributes);
  if (module == nullptr || !module->is_worth_trying(input)) return py::none();

  const std::optional<aten::Values> results =
      module->unless_declined_lately(attributes, input, [&] {
        std::optional<aten::Values> outcome;
        PyObject* parameters = keys().parameters(attributes);
        if (parameters == nullptr || !PyDict_Check(parameters) || has_hooks(attributes) ||
            at::impl::torch_function_mode_enabled()) {
          return outcome;
        }
        aten::Values arguments;
        arguments.reserve(16);
        arguments.emplace_back(input);
        if (add_state(count == 2 ? PyTuple_GET_ITEM(given, 1) : Py_None, kind % 3 == 0,
                      arguments) &&
            (kind >= 3 ? add_cell_weights(parameters, arguments)
                       : add_layer_weights(attributes, parameters, arguments))) {
          const py::gil_scoped_release without_gil;
          outcome = module->run(arguments);
        }
        return outcome;
      });
  return results ? value_to_python(results->front()) : py::none();
}

// kind, the module's __dict__, the call's arguments
PyObject* call_recurrent(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 3 && PyLong_Check(arguments[0]) && PyDict_Check(arguments[1]) &&
                       PyTuple_Check(arguments[2]),
                   "call_recurrent takes an int, a dict and a tuple");
  return try_call(PyLong_AsLong(arguments[0]), arguments[1], arguments[2]).release().ptr();
  END_HANDLE_TH_ERRORS
}

}  // namespace

void bind_module_calls(py::module_& module) {
  // Without pybind11's dispatch, which would take a tenth of a small call.
  static std::array<PyMethodDef, 2> methods{
      {{"call_recurrent",
        reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_recurrent)), METH_FASTCALL,
        nullptr},
       {}}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) throw py::error_already_set();
}

}  // namespace torch_accel
