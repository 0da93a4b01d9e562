#include "python/capture/tape.h"

#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>
#include <pybind11/stl.h>

#include "python/placeholders.h"

namespace torch_accel::capture {
namespace {

using Slots = std::vector<py::object>;

py::tuple pack(const std::vector<int>& sources, const Slots& slots) {
  py::tuple items(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) items[i] = slots[sources[i]];
  return items;
}

py::object run(const Tape::Step& step, const Slots& slots) {
  if (step.function.is_none()) return pack(step.sources, slots);
  c10::SmallVector<PyObject*, 8> arguments;
  for (const int source : step.sources) arguments.push_back(slots[source].ptr());
  PyObject* names = step.keywords.is_none() ? nullptr : step.keywords.ptr();
  const size_t count = arguments.size() - (names == nullptr ? 0 : PyTuple_GET_SIZE(names));
  PyObject* result = PyObject_Vectorcall(step.function.ptr(), arguments.data(), count, names);
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::tuple replay(const Tape::Program& program, const py::args& inputs) {
  Slots slots;
  slots.reserve(program.start.size());
  for (const py::handle value : program.start)
    slots.push_back(py::reinterpret_borrow<py::object>(value));
  // The code can tell whether an op has returned its operand.
  ska::flat_hash_set<const PyObject*> tensors(slots.size());
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    slots[program.inputs[i]] = inputs[i];
    tensors.insert(slots[program.inputs[i]].ptr());
  }
  for (const Tape::Step& step : program.steps) {
    py::object result = run(step, slots);
    const bool holds = step.is_check ? is_same_constant(result.ptr(), slots[step.target].ptr())
                                     : !THPVariable_CheckExact(result.ptr()) ||
                                           tensors.insert(result.ptr()).second;
    if (!holds) throw py::value_error("its code depends on a shape that has changed");
    if (!step.is_check) slots[step.target] = std::move(result);
  }
  return pack(program.results, slots);
}

auto tracing(Tape::Program program) {
  py::function function = py::cpp_function(
      [program = std::move(program)](const py::args& inputs) { return replay(program, inputs); });
  return [function = std::move(function)](trace::Tracer& tracer, const trace::Values& inputs) {
    tracer.take_any_op();
    return trace_in_python(function, tracer, inputs);
  };
}

}  // namespace

Tape::Tape(std::string name, const std::vector<int>& anchors, bool repeats_blocks, Program program)
    : call_({std::move(name), runtime::Source::Kind::kModule, as_ops(anchors),
             tracing(std::move(program)), repeats_blocks}) {}

void bind_tapes(py::module_& module) {
  using Row = std::tuple<py::object, std::vector<int>, py::object, int, bool>;
  py::class_<Tape>(module, "Tape")
      .def(py::init([](std::string name, const std::vector<int>& anchors, bool repeats_blocks,
                       py::tuple start, std::vector<int> inputs, const std::vector<Row>& rows,
                       std::vector<int> results) {
        Tape::Program program{std::move(start), std::move(inputs), {}, std::move(results)};
        for (const auto& [function, sources, keywords, target, is_check] : rows)
          program.steps.push_back({function, sources, keywords, target, is_check});
        return std::make_unique<Tape>(std::move(name), anchors, repeats_blocks, std::move(program));
      }));
}

}  // namespace torch_accel::capture
