#pragma once

#include "python/values.h"
#include "torch/trace/interception.h"

// Tracing Python functions.

namespace torch_accel {

// Nothing for anything that a plan's key cannot describe.
std::optional<c10::IValue> from_python(pybind11::handle object);
trace::Values required_from_python(pybind11::handle tuple);
std::vector<graph::Op> as_ops(const std::vector<int>& numbers);

// Such as KeyboardInterrupt. It is no std::exception, which would only leave the call to ATen.
struct Interruption {
  pybind11::error_already_set error;
};

template <typename Body>
auto passing_interruptions(const Body& body) {
  try {
    return body();
  } catch (const Interruption& interruption) {
    throw interruption.error;
  }
}

pybind11::object call_on_placeholders(const pybind11::function& function,
                                      const trace::Values& placeholders,
                                      const trace::Interception& interception);
// Of a function that returns a tuple. It takes the GIL.
trace::Values trace_in_python(const pybind11::function& function, trace::Tracer& tracer,
                              const trace::Values& placeholders);

}  // namespace torch_accel
