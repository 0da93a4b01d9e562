#pragma once

#include <cstdint>
#include <span>

namespace torch_accel::texture {

// For Winograd's kernel, which must know how far each input channel can move an output. `most` is
// for the output that it moves most. `least` is the same, unless some output all but ignores it.
// They lie between 1 and 2^14, and are left at zero for a filter whose results people expect to be
// exact, or that Winograd would let see through its zeros.
//
// `taps` are those of a 3x3 filter, as [block][tap][input][lane], with zeros in the spare lanes.
void find_input_gains(std::span<const float> taps, int64_t lanes, std::span<float> most,
                      std::span<float> least);

}  // namespace torch_accel::texture
