#include "python/placeholders.h"

namespace torch_accel {

namespace py = pybind11;
using c10::IValue;
using trace::Values;

std::optional<IValue> from_python(py::handle object) {
  PyObject* raw = object.ptr();
  if (THPVariable_CheckExact(raw)) return THPVariable_Unpack(raw);
  if (object.is_none()) return IValue();
  if (!PyTuple_Check(raw) && !PyList_CheckExact(raw)) return number_from_python(raw);
  Values items;
  for (const py::handle item : object) {
    auto value = from_python(item);
    if (!value) return std::nullopt;
    items.push_back(std::move(*value));
  }
  if (PyTuple_Check(raw)) return c10::ivalue::Tuple::create(std::move(items));
  c10::impl::GenericList list(c10::AnyType::get());
  for (IValue& item : items) list.push_back(std::move(item));
  return list;
}

Values required_from_python(py::handle tuple) {
  const auto values = from_python(tuple);
  if (!values) throw graph::Unplannable("a value is neither a tensor nor a number");
  return values->toTupleRef().elements().vec();
}

py::object call_on_placeholders(const py::function& function, const Values& placeholders,
                                const trace::Interception& interception) {
  try {
    return function(*tuple_to_python(placeholders));
  } catch (const py::error_already_set& error) {
    // NOLINTNEXTLINE(bugprone-std-exception-baseclass)
    if (!error.matches(PyExc_Exception)) throw Interruption{error};
    throw graph::Unplannable(interception.failure().empty() ? error.what()
                                                            : interception.failure());
  }
}

std::vector<graph::Op> as_ops(const std::vector<int>& numbers) {
  std::vector<graph::Op> ops;
  for (const int number : numbers) ops.push_back(static_cast<graph::Op>(number));
  return ops;
}

Values trace_in_python(const py::function& function, trace::Tracer& tracer,
                       const Values& placeholders) {
  const py::gil_scoped_acquire with_gil;
  const trace::Interception interception(tracer);
  return required_from_python(call_on_placeholders(function, placeholders, interception));
}

}  // namespace torch_accel
