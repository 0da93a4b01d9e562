#pragma once

#include <cstdint>

namespace torch_accel::graph {

// Elementwise functions of x, with the constants a and b. All of them keep NaN.
enum class Function : uint8_t {
  kAffine,     // a * x + b
  kClamp,      // To at least a, then to at most b.
  kLeakyRelu,  // With slope a.
  kElu,        // With alpha a.
  kSoftplus,   // With beta a and threshold b.
  kLog,        // a * log(x)
  kLog1p,
  kExp,
  kSigmoid,
  kTanh,
  kSilu,
  kGelu,
  kGeluTanh,
  kHardsigmoid,
  kHardswish,
  kAbs,
  kSquare,
  kSqrt,
  kRsqrt,
  kReciprocal,
  // The rest take a second operand, y.
  kAdd,  // x + a * y
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kPrelu,  // With slope y.
};

struct Mapping {
  Function function{};
  float a = 0;
  float b = 0;
};

}  // namespace torch_accel::graph
