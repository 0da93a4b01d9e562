#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <variant>

#include "graph/function.h"
#include "graph/value.h"

namespace torch_accel::graph {

// Each op with its inputs -> outputs. Pools and kUpsample take [N, C, W] as an image of height 1.
enum class Op : uint8_t {
  kConv2d,             // x, weight, bias? -> y
  kBatchNorm,          // x, weight?, bias?, mean, variance -> y
  kMaxPool2d,          // x -> y
  kAvgPool2d,          // x -> y
  kAdaptiveAvgPool2d,  // x -> y
  kAdaptiveMaxPool2d,  // x -> y
  kUpsample,           // x -> y
  kRecurrent,          // x, h, c?, then each sweep's weights -> y, h, c?; for a cell, h, c?
  kMatMul,             // x[..., K], weight[O, K], bias? -> y[..., O]
  kConv1d,             // x, weight, bias? -> y
  kMap,                // x, y? -> function(x, y), broadcast
  kAssemble,           // pieces... -> a new tensor made of them, in its own type
  kReduce,             // x -> y
  kNormalize,          // x, weight?, bias? -> y; the weight and the bias broadcast
  kSoftmax,            // x -> y
  kCompare,            // x, y? -> function(x, y) as bools; without y, the mapping's `a` stands in
  kWhere,              // condition, yes?, no? -> y, broadcast
  kBatchedProduct,     // a[..., M, K], b[..., K, N] -> y[..., M, N], broadcast
  kAttention,          // query, key, value, mask? -> y
  kGather,             // table[V, D], indices[...] -> y[..., D]
  kOpaque,             // Anything; only ATen can run it.
};

constexpr bool is_conv(Op op) { return op == Op::kConv2d || op == Op::kConv1d; }

// The ops from kMaxPool2d to kUpsample, which make each channel's plane from that of the input.
constexpr bool is_resampling(Op op) { return op >= Op::kMaxPool2d && op <= Op::kUpsample; }

// Whether an op is worth moving data to an engine for. The others go where the data is.
constexpr bool is_anchor(Op op) { return is_conv(op) || op == Op::kRecurrent || op == Op::kMatMul; }

using Pair = std::array<int64_t, 2>;  // Height, then width.

struct Window {
  Pair size{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair pad_before{0, 0};
  Pair pad_after{0, 0};

  auto operator<=>(const Window&) const = default;
  // The input positions that `outputs` neighbouring windows span along an axis.
  [[nodiscard]] int64_t span(size_t axis, int64_t outputs = 1) const {
    return (outputs - 1) * stride[axis] + (size[axis] - 1) * dilation[axis] + 1;
  }
};

// A conv1d has a window of height 1.
struct ConvParams {
  Window window;
  int64_t groups = 1;
  // Its weight is then [I, O / groups, ...], and its padding is cut from the output. An output
  // padding cuts less at the far end, so `pad_after` may be negative.
  bool transposed = false;
};

struct PoolParams {
  Window window;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<int64_t> divisor;
};

struct UpsampleParams {
  enum class Mode : uint8_t { kNearest, kNearestExact, kLinear, kCubic };

  Mode mode = Mode::kNearest;
  std::array<float, 2> steps{};  // Input positions per output position, rounded as in ATen.
  bool aligns_corners = false;
  bool antialiases = false;
};

struct NormParams {
  double epsilon = 0;
  // For kNormalize: how many row-major elements share their statistics, and whether they lose
  // their mean.
  int64_t length = 0;
  bool centers = true;
};

enum class Cell : uint8_t { kLstm, kGru, kTanh, kRelu };

constexpr int64_t gates_of(Cell cell) {
  if (cell == Cell::kLstm) return 4;
  return cell == Cell::kGru ? 3 : 1;
}

// A sweep is one direction of one layer. These are the positions of its weights among the inputs.
enum SweepWeight : uint8_t {
  kInputWeights,
  kHiddenWeights,
  kInputBias,
  kHiddenBias,
  kProjection,
  kWeightsPerSweep,
};

constexpr size_t sweep_input(size_t sweep, SweepWeight which) {
  return 3 + sweep * kWeightsPerSweep + which;
}

struct RecurrentParams {
  // The axes of x: [batch, K], [steps, batch, K], [batch, steps, K] or [rows, K].
  enum class Form : uint8_t { kCell, kStepsFirst, kBatchFirst, kPacked };

  Cell cell = Cell::kLstm;
  Form form = Form::kStepsFirst;
  int64_t layers = 1;
  int64_t directions = 1;
  Shape batch_sizes{};  // The rows of each step, if packed.
};

struct MatMulParams {
  bool transposes_result = false;  // Gives y[O, rows].
};

struct AssembleParams {
  // Where an input goes in the result, in elements. A stride may be negative.
  struct Place {
    int64_t offset = 0;
    Shape strides;
  };
  std::vector<Place> places;  // Later pieces overwrite earlier ones.
  std::optional<float> background;
};

struct ReduceParams {
  enum class Kind : uint8_t { kSum, kMean, kMax, kEuclidean };

  Kind kind = Kind::kSum;
  std::vector<bool> axes;  // Whether each is reduced.
  bool keeps_axes = false;
};

struct SoftmaxParams {
  int64_t axis = 0;
  bool logarithmic = false;
};

struct WhereParams {
  std::array<float, 2> constants{};  // For `yes` and `no`, where they are absent.
};

// As scaled_dot_product_attention. Heads of the query may share those of the key and the value.
struct AttentionParams {
  float scale = 1;
  bool is_causal = false;
};

struct OpaqueParams {
  std::string reason;  // Why it is no other op.
  bool is_layer = false;
};

using Params = std::variant<std::monostate, ConvParams, PoolParams, UpsampleParams, NormParams,
                            RecurrentParams, MatMulParams, Mapping, AssembleParams, ReduceParams,
                            SoftmaxParams, WhereParams, AttentionParams, OpaqueParams>;

}  // namespace torch_accel::graph
