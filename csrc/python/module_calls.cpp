#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/python_variable.h>

#include "python/front_ends.h"
#include "python/values.h"
#include "torch/frontends/recurrent_module.h"

namespace torch_accel {
namespace {

namespace py = pybind11;
using frontends::recurrent_module;

// A constant name.
class Key {
 public:
  explicit Key(const char* name) : name_(PyUnicode_InternFromString(name)) {
    all().push_back(name_);
  }
  [[nodiscard]] PyObject* name() const { return name_; }

  static std::vector<PyObject*>& all() {
    static auto* names = new std::vector<PyObject*>;
    return *names;
  }

 private:
  PyObject* name_;
};

struct Keys {
  std::array<Key, 4> hooks{Key("_forward_hooks"), Key("_forward_pre_hooks"), Key("_backward_hooks"),
                           Key("_backward_pre_hooks")};
  std::array<Key, 4> cell_weights{Key("weight_ih"), Key("weight_hh"), Key("bias_ih"),
                                  Key("bias_hh")};
  Key parameters{"_parameters"}, weights{"_flat_weights"}, names{"_flat_weights_names"},
      references{"_flat_weight_refs"};
  Key mode{"mode"}, nonlinearity{"nonlinearity"}, hidden_size{"hidden_size"};
  // In the order that `recurrent_module` takes.
  std::array<Key, 9> layer_settings{Key("bias"),       Key("num_layers"),    Key("dropout"),
                                    Key("training"),   Key("bidirectional"), Key("batch_first"),
                                    Key("input_size"), Key("hidden_size"),   Key("proj_size")};
};

const Keys& keys() {
  static const auto* instance = new Keys;
  return *instance;
}

PyObject* find(PyObject* dict, PyObject* name) { return PyDict_GetItemWithError(dict, name); }

// Reads a module's attributes as Python would, where that runs no code.
class Attributes {
 public:
  Attributes(PyTypeObject* type, PyObject* dict) : type_(type), dict_(dict) {}

  [[nodiscard]] uintptr_t identity() const { return reinterpret_cast<uintptr_t>(dict_); }

  // Null if it is missing, or if the class has the name too, as with a property.
  PyObject* operator[](PyObject* name) const {
    return class_has(name, nullptr) ? own(name) : nullptr;
  }
  // For a name that `is_stock` has covered.
  PyObject* operator[](const Key& key) const { return own(key.name()); }

  // Whether each name of that dict still means its (function, code), and the class hides no
  // attribute.
  [[nodiscard]] bool is_stock(PyObject* methods, unsigned& stock_version) const {
    // Any change to a class or its bases gives it a new tag. Zero is none.
    const bool is_known = stock_version != 0 && type_->tp_version_tag == stock_version;
    PyObject* name = nullptr;
    PyObject* pair = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(methods, &place, &name, &pair) != 0;) {
      PyObject* function = PyTuple_GET_ITEM(pair, 0);
      if (PyFunction_Check(function) && PyFunction_GET_CODE(function) != PyTuple_GET_ITEM(pair, 1))
        return false;
      if (find(dict_, name) != nullptr || !(is_known || class_has(name, function))) return false;
    }
    const auto is_free = [&](PyObject* each) { return class_has(each, nullptr); };
    if (!is_known && !std::ranges::all_of(Key::all(), is_free)) return false;
    stock_version = type_->tp_version_tag;
    return true;
  }

 private:
  [[nodiscard]] bool class_has(PyObject* name, PyObject* value) const {
    return _PyType_Lookup(type_, name) == value;
  }

  [[nodiscard]] PyObject* own(PyObject* name) const {
    if (PyObject* found = find(dict_, name)) return found;
    PyObject* parameters = find(dict_, keys().parameters.name());
    return parameters != nullptr && PyDict_CheckExact(parameters) ? find(parameters, name)
                                                                  : nullptr;
  }

  PyTypeObject* type_;
  PyObject* dict_;
};

bool is_text(PyObject* object, const char* text) {
  return object != nullptr && PyUnicode_Check(object) &&
         PyUnicode_CompareWithASCIIString(object, text) == 0;
}

// Each of these appends to `into`, or returns false for anything unusual.

bool add_tensor(PyObject* object, trace::Values& into, bool may_be_none = false) {
  if (object == nullptr) return false;
  if (object == Py_None ? !may_be_none : !THPVariable_CheckExact(object)) return false;
  into.emplace_back(object == Py_None ? c10::IValue() : THPVariable_Unpack(object));
  return true;
}

bool add_number(PyObject* object, trace::Values& into) {
  auto number = object == nullptr ? std::nullopt : number_from_python(object);
  if (number) into.push_back(std::move(*number));
  return number.has_value();
}

bool add_state(PyObject* state, bool is_pair, trace::Values& into) {
  if (!is_pair || state == Py_None)
    return add_tensor(state, into, true) && add_tensor(Py_None, into, true);
  return PyTuple_CheckExact(state) && PyTuple_GET_SIZE(state) == 2 &&
         add_tensor(PyTuple_GET_ITEM(state, 0), into) &&
         add_tensor(PyTuple_GET_ITEM(state, 1), into);
}

bool add_cell_weights(const Attributes& attributes, trace::Values& into) {
  const auto add = [&](const Key& key) { return add_tensor(attributes[key], into, true); };
  return std::ranges::all_of(keys().cell_weights, add) &&
         add_number(attributes[keys().hidden_size], into);
}

bool refers_to(PyObject* reference, PyObject* object) {
  return PyWeakref_CheckRefExact(reference) &&
         py::reinterpret_steal<py::object>(PyObject_CallNoArgs(reference)).ptr() == object;
}

bool add_layer_weights(const Attributes& attributes, trace::Values& into) {
  for (const Key& key : keys().layer_settings) {
    if (!add_number(attributes[key], into)) return false;
  }
  const std::array lists{attributes[keys().names], attributes[keys().weights],
                         attributes[keys().references]};
  const auto [names, weights, references] = lists;
  for (PyObject* list : lists) {
    if (list == nullptr || !PyList_CheckExact(list) ||
        PyList_GET_SIZE(list) != PyList_GET_SIZE(names)) {
      return false;
    }
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); ++i) {
    if (!PyUnicode_CheckExact(PyList_GET_ITEM(names, i))) return false;
    // If they differ, `forward` has to bring its lists up to date.
    PyObject* weight = attributes[PyList_GET_ITEM(names, i)];
    if (weight != PyList_GET_ITEM(weights, i) ||
        !refers_to(PyList_GET_ITEM(references, i), weight) || !add_tensor(weight, into)) {
      return false;
    }
  }
  return true;
}

bool has_hooks(const Attributes& attributes) {
  return std::ranges::any_of(keys().hooks, [&](const Key& key) {
    PyObject* hooks = attributes[key];
    return hooks == nullptr || !PyDict_Check(hooks) || PyDict_GET_SIZE(hooks) > 0;
  });
}

// The kinds are numbered as in rnn_fast_path.py.
constexpr size_t kKinds = 6;

const runtime::GuardedCall* module_for(int64_t kind, const Attributes& attributes) {
  using graph::Cell;
  const bool is_cell = kind >= 3;
  if (kind % 3 < 2) return &recurrent_module(kind % 3 == 0 ? Cell::kLstm : Cell::kGru, is_cell);
  PyObject* name = attributes[is_cell ? keys().nonlinearity : keys().mode];
  if (is_text(name, is_cell ? "tanh" : "RNN_TANH")) return &recurrent_module(Cell::kTanh, is_cell);
  return is_text(name, is_cell ? "relu" : "RNN_RELU") ? &recurrent_module(Cell::kRelu, is_cell)
                                                      : nullptr;
}

py::object try_call(int64_t kind, PyObject* methods, const Attributes& attributes,
                    PyObject* given) {
  const Py_ssize_t count = PyTuple_GET_SIZE(given);
  if (count < 1 || count > 2 || !THPVariable_CheckExact(PyTuple_GET_ITEM(given, 0)))
    return py::none();
  const at::Tensor& input = THPVariable_Unpack(PyTuple_GET_ITEM(given, 0));
  const runtime::GuardedCall* module = module_for(kind, attributes);
  if (module == nullptr || !runtime::is_plain(input) || !module->may_use_engines(!input.is_cpu()))
    return py::none();

  const runtime::Outcome done =
      module->within_budget(runtime::summarize(input) + attributes.identity(), [&] {
        runtime::Outcome outcome;
        static std::array<unsigned, kKinds> stock_versions{};  // Guarded by the GIL.
        if (!attributes.is_stock(methods, stock_versions.at(kind)) || has_hooks(attributes) ||
            at::impl::torch_function_mode_enabled()) {
          return outcome;
        }
        trace::Values arguments;
        arguments.reserve(16);
        arguments.emplace_back(input);
        if (add_state(count == 2 ? PyTuple_GET_ITEM(given, 1) : Py_None, kind % 3 == 0,
                      arguments) &&
            (kind >= 3 ? add_cell_weights(attributes, arguments)
                       : add_layer_weights(attributes, arguments))) {
          const py::gil_scoped_release without_gil;
          outcome = module->run(arguments);
        }
        return outcome;
      });
  return done.results ? value_to_python(done.results->front()) : py::none();
}

// kind, the class, its stock methods by name, the module's __dict__, the call's arguments
PyObject* call_recurrent(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 5 && PyLong_Check(arguments[0]) && PyType_Check(arguments[1]) &&
                       PyDict_Check(arguments[2]) && PyDict_Check(arguments[3]) &&
                       PyTuple_Check(arguments[4]),
                   "call_recurrent takes an int, a class, two dicts and a tuple");
  const Attributes attributes(reinterpret_cast<PyTypeObject*>(arguments[1]), arguments[3]);
  return try_call(PyLong_AsLong(arguments[0]), arguments[2], attributes, arguments[4])
      .release()
      .ptr();
  END_HANDLE_TH_ERRORS
}

}  // namespace

void bind_module_calls(py::module_& module) {
  keys();  // So that Key::all() is complete.
  // Without pybind11's dispatch, which would take a tenth of a small call.
  static std::array<PyMethodDef, 2> methods{
      {{"call_recurrent",
        reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_recurrent)), METH_FASTCALL,
        nullptr},
       {}}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) throw py::error_already_set();
}

}  // namespace torch_accel
