#pragma once

#include <pybind11/pybind11.h>

namespace torch_accel {

// Adds `call_recurrent`, which _torch_accel/shortcut.py describes.
void bind_module_calls(pybind11::module_& module);

}  // namespace torch_accel
