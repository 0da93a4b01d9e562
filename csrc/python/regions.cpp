#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "python/front_ends.h"
#include "python/values.h"
#include "torch/runtime/guarded_call.h"
#include "torch/runtime/stock_scope.h"
#include "torch/trace/interception.h"

namespace torch_accel {
namespace {

namespace py = pybind11;
using c10::IValue;
using trace::Values;

// Nothing for anything that a plan's key cannot describe.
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

// Such as KeyboardInterrupt. It is no std::exception, which would only leave the call to ATen.
struct Interruption {
  py::error_already_set error;
};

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

// Nodes of a Dynamo graph. `translate` and `stock` both run them, and return a tuple.
class Region {
 public:
  Region(const std::vector<int>& anchors, py::function translate, py::function stock)
      : stock_(std::move(stock)),
        call_({"a torch.compile group", runtime::Source::Kind::kDynamoRegion, as_ops(anchors),
               [translate = std::move(translate)](trace::Tracer& tracer, const Values& in) {
                 const py::gil_scoped_acquire with_gil;
                 const trace::Interception interception(tracer);
                 return required_from_python(call_on_placeholders(translate, in, interception));
               }}) {}

  py::object run(const py::args& given) const {
    const std::optional<IValue> arguments = from_python(given);
    runtime::Outcome outcome;
    if (arguments) {
      const py::gil_scoped_release without_gil;
      outcome = call_.run_region(arguments->toTupleRef().elements());
    }
    if (outcome.results) return tuple_to_python(*outcome.results);
    return outcome.run_stock([&] { return stock_(*given); });
  }

 private:
  py::function stock_;
  runtime::GuardedCall call_;
};

struct Finding {
  std::vector<int> anchors;
  bool computes = false;
  bool writes_in_place = false;
};

// What `function` does with values like `examples`, whose tensors are meta tensors that stand for
// ones on `device`. Nothing if the op table cannot follow it.
std::optional<Finding> probe(const py::function& function, const py::tuple& examples,
                             const std::string& device) {
  const runtime::StockScope stock;
  trace::Tracer tracer{c10::Device(device)};
  try {
    const Values placeholders =
        trace::replace_all_tensors(required_from_python(examples), [&](const at::Tensor& like) {
          tracer.set_stock("example", {}, nullptr);
          return tracer.emit_opaque("", {like}, tracer.device())[0].toTensor();
        });
    const trace::Interception interception(tracer);
    required_from_python(
        py::make_tuple(call_on_placeholders(function, placeholders, interception)));
    Finding finding;
    for (const auto& [row, in_place] : interception.ops()) {
      const bool computes =
          row->kind != trace::OpRow::Kind::kView && !row->name.ends_with("dropout");
      if (row->anchor) finding.anchors.push_back(static_cast<int>(*row->anchor));
      finding.computes = finding.computes || computes;
      finding.writes_in_place = finding.writes_in_place || (computes && in_place);
    }
    return finding;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

template <typename Body>
auto passing_interruptions(const Body& body) {
  try {
    return body();
  } catch (const Interruption& interruption) {
    throw interruption.error;
  }
}

}  // namespace

void bind_regions(py::module_& module) {
  py::class_<Region>(module, "Region")
      .def(py::init<const std::vector<int>&, py::function, py::function>())
      .def("__call__", [](const Region& self, const py::args& given) {
        HANDLE_TH_ERRORS
        return passing_interruptions([&] { return self.run(given); });
        END_HANDLE_TH_ERRORS_PYBIND
      });
  py::class_<Finding>(module, "Finding")
      .def_readonly("anchors", &Finding::anchors)
      .def_readonly("computes", &Finding::computes)
      .def_readonly("writes_in_place", &Finding::writes_in_place);
  module.def("probe", [](const py::function& function, const py::tuple& examples,
                         const std::string& device) {
    return passing_interruptions([&] { return probe(function, examples, device); });
  });
  module.def("set_traced_module", [](std::string name) {
    if (const auto* interception = trace::Interception::current()) {
      interception->tracer().set_module(std::move(name));
    }
  });
}

}  // namespace torch_accel
