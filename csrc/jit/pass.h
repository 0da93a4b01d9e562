#pragma once

namespace torch_accel::jit {

// Makes TorchScript's executor put the regions that engines could take into group nodes.
void install_pass();

}  // namespace torch_accel::jit
