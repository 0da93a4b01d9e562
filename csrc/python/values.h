#pragma once

#include <torch/csrc/autograd/python_variable.h>

#include "torch/trace/values.h"

namespace torch_accel {

// Nothing unless it is exactly a bool, a float or an int of 64 bits.
inline std::optional<c10::IValue> number_from_python(PyObject* object) {
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
  if (!PyLong_CheckExact(object)) return std::nullopt;
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 ? std::optional<c10::IValue>(number) : std::nullopt;
}

inline pybind11::tuple tuple_to_python(trace::Arguments values);

// Of tensors and numbers, and of tuples and lists of them. Anything else is None.
inline pybind11::object value_to_python(const c10::IValue& value) {
  namespace py = pybind11;
  if (value.isTensor())
    return py::reinterpret_steal<py::object>(THPVariable_Wrap(value.toTensor()));
  if (value.isTuple()) return tuple_to_python(value.toTupleRef().elements());
  if (value.isList()) return py::list(tuple_to_python(value.toListRef()));
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  return value.isDouble() ? py::object(py::float_(value.toDouble())) : py::none();
}

inline pybind11::tuple tuple_to_python(trace::Arguments values) {
  pybind11::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) tuple[i] = value_to_python(values[i]);
  return tuple;
}

}  // namespace torch_accel
