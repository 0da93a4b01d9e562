#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "python/front_ends.h"
#include "python/placeholders.h"
#include "torch/runtime/guarded_call.h"
#include "torch/runtime/stock_scope.h"

namespace torch_accel {
namespace {

namespace py = pybind11;
using c10::IValue;
using trace::Values;

// Nodes of a Dynamo graph. `translate` and `stock` both run them, and return a tuple.
class Region {
 public:
  Region(const std::vector<int>& anchors, py::function translate, py::function stock)
      : stock_(std::move(stock)),
        call_({"a torch.compile group", runtime::Source::Kind::kDynamoRegion, as_ops(anchors),
               [translate = std::move(translate)](trace::Tracer& tracer, const Values& in) {
                 return trace_in_python(translate, tracer, in);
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
  bool has_weights = false;  // Unlike a product of two batches, or attention.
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
    finding.has_weights =
        std::ranges::any_of(std::move(tracer).finish({}).graph.nodes,
                            [](const graph::Node& node) { return node.head().is_layer(); });
    return finding;
  } catch (const std::exception&) {
    return std::nullopt;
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
      .def_readonly("has_weights", &Finding::has_weights)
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
