#include "engines/opencl/products.h"

#include <algorithm>
#include <bit>
#include <random>

#include "core/arithmetic.h"
#include "core/counters.h"
#include "core/log.h"
#include "core/text.h"
#include "engines/opencl/clblast.h"
#include "engines/opencl/elementwise.h"

namespace torch_accel::opencl::ops {
namespace {

using core::ceil_div;

bool wants_clblast(const DeviceInfo& device) {
  const core::Gemm asked = core::settings().gemm;
  if (asked == core::Gemm::kOwn || (asked == core::Gemm::kAuto && device.is_cpu)) return false;
  if (has_clblast()) return true;
  constexpr const char* kMissing =
      "libclblast.so.1 was not found. Install CLBlast (Debian: apt install libclblast1; "
      "conda-forge: clblast), or set TORCH_ACCEL_GEMM=own";
  require(asked == core::Gemm::kAuto, kMissing);
  core::warn_once(core::concat("matrix products use a slower kernel: ", kMissing));
  return false;
}

arguments::Matrices matrices_of(const Array& array) {
  return {static_cast<int>(array.offset), static_cast<int>(array.strides[0]),
          static_cast<int>(array.strides[1]), static_cast<int>(array.strides[2])};
}

// Enough that packing a panel pays, and few enough that every core gets work.
int64_t rows_per_item(const Runner& runner, int64_t rows, int64_t strips) {
  constexpr int64_t kMostTiles = 64;
  const int64_t tile = runner.family().tile_rows;
  if (runner.family().is_gpu_shaped) return tile;
  const int64_t bands = std::max(ceil_div(rows, kMostTiles * tile),
                                 ceil_div(2 * runner.info().compute_units, strips));
  return core::round_up(ceil_div(rows, bands), tile);
}

// Of one launch.
int64_t most_depth(const DeviceInfo& device) {
  constexpr uint64_t kMostTurnsPerTerm = 16;
  return static_cast<int64_t>(std::bit_floor(device.faults.most_loop_turns / kMostTurnsPerTerm));
}

void multiply_floats(Runner& runner, const Array& c, const Array& a, const Array& b, float alpha,
                     float beta) {
  const int64_t strips = ceil_div(c.sizes[2], runner.family().strip);
  const int64_t band = rows_per_item(runner, c.sizes[1], strips * c.sizes[0]);
  const arguments::Product parameters{static_cast<int>(c.sizes[0]),
                                      static_cast<int>(c.sizes[1]),
                                      static_cast<int>(c.sizes[2]),
                                      static_cast<int>(a.sizes[2]),
                                      static_cast<int>(band),
                                      alpha,
                                      beta,
                                      matrices_of(a),
                                      matrices_of(b),
                                      matrices_of(c)};
  runner.launch({"multiply.cl", "multiply"}, {strips, ceil_div(c.sizes[1], band), c.sizes[0]},
                std::array{beta == 0 ? writes(c) : updates(c), reads(a), reads(b)},
                by_value(parameters));
}

// Small whole numbers, whose sums are exact in any order.
Array whole_matrix(const Runner& runner, int64_t rows, int64_t columns) {
  Array matrix = runner.scratch({1, rows, columns});
  matrix.memory->on_host(core::Access::kOverwrite);
  std::minstd_rand random(columns);
  std::generate_n(reinterpret_cast<float*>(matrix.memory->address()), matrix.elements(),
                  [&] { return static_cast<float>(random() % 9) - 4; });
  return matrix;
}

bool clblast_agrees(int device, bool when_large) {
  const core::OwnCounters unseen;
  Runner runner(device);
  // Odd sides, so that the library works on copies.
  const auto rows = [](int64_t side) { return 2 * side + 1; };
  const auto columns = [](int64_t side) { return side / 8 * 2 + 1; };
  int64_t side = 20;
  while (when_large && !is_large_for_clblast(runner, rows(side), columns(side), rows(side))) {
    side += side / 8;
  }
  const Array a = whole_matrix(runner, rows(side), rows(side));
  const Array b = whole_matrix(runner, rows(side), columns(side));
  const Array theirs = whole_matrix(runner, a.sizes[1], b.sizes[2]);
  const Array ours = runner.scratch(theirs.sizes);
  multiply_floats(runner, ours, a, b, 1, 0);
  try_clblast(runner, theirs, a, b);
  for (const Array* result : {&ours, &theirs}) result->memory->on_host(core::Access::kRead);
  const auto floats = [](const Array& array) {
    return std::span(reinterpret_cast<const float*>(array.memory->address()), array.elements());
  };
  return std::ranges::equal(floats(ours), floats(theirs));
}

// Before 1.6.3 it gets large products wrong under some devices' tunings. So each of its two kernels
// is checked before its first use.
bool trusts_clblast(Runner& runner, const Array& result, int64_t depth) {
  enum class Verdict : uint8_t { kUnknown, kRight, kWrong };
  static std::array<std::array<std::atomic<Verdict>, 2>, core::kMaxDevices> verdicts{};
  const bool is_large = is_large_for_clblast(runner, result.sizes[1], result.sizes[2], depth);
  auto& verdict = verdicts.at(runner.device_index()).at(static_cast<size_t>(is_large));
  if (verdict != Verdict::kUnknown) return verdict == Verdict::kRight;
  const bool agrees = clblast_agrees(runner.device_index(), is_large);
  verdict = agrees ? Verdict::kRight : Verdict::kWrong;
  if (!agrees) {
    core::warn_once(core::concat(
        "matrix products use a slower kernel: CLBlast gives wrong results on ", runner.info().name,
        ". Install CLBlast 1.6.3 or later, or set TORCH_ACCEL_GEMM=own"));
  }
  return agrees;
}

}  // namespace

void multiply(Runner& runner, const Array& result, const Array& a, const Array& b,
              const Array& addend, double beta, double alpha) {
  const bool by_library =
      wants_clblast(runner.info()) && trusts_clblast(runner, result, a.sizes[2]);
  const auto usable = [&](const Array& matrices) {
    const bool fits = matrices.type == Type::kFloat && (!by_library || suits_clblast(matrices));
    return fits ? matrices : as_row_major(runner, matrices);
  };
  const Array sums = result.type == Type::kFloat ? result : runner.scratch(result.sizes);
  if (beta != 0 && addend.memory != sums.memory) copy(runner, sums, addend);
  const Array left = usable(a);
  const Array right = usable(b);
  for (int64_t done = 0, depth = 0; done < a.sizes[2]; done += depth) {
    depth = std::min(a.sizes[2] - done, most_depth(runner.info()));
    (by_library ? multiply_with_clblast : multiply_floats)(
        runner, sums, left.narrowed(2, done, depth), right.narrowed(1, done, depth),
        static_cast<float>(alpha), done == 0 ? static_cast<float>(beta) : 1);
  }
  if (sums.memory != result.memory) copy(runner, result, sums);
}

}  // namespace torch_accel::opencl::ops
