#pragma once

#include "engines/texture/conv_choice.h"

namespace torch_accel::texture {

// In the CPU family, moves a 1x1 conv into the depthwise conv that alone reads its result, where
// that is estimated to be faster. The wide value between them is then never stored.
void fuse_expansions(Program& program, const ConvSetting& setting);

}  // namespace torch_accel::texture
