#pragma once

#include <string>

namespace torch_accel::torchscript {

// Makes TorchScript's executor put the regions that engines could take into group nodes.
void install_pass();

// The dotted path of the module whose op this thread's interpreter is running, if any.
std::string running_module();

}  // namespace torch_accel::torchscript
