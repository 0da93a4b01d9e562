#include "engines/pim/sim/simulator.h"

#include <span>
#include <utility>

#include "core/counters.h"
#include "core/fork.h"
#include "engines/pim/sim/loaded_matrix.h"

namespace torch_accel::pim::sim {
namespace {

constexpr size_t kMostKnownShapes = 1024;
// The float32 product can take longer than the simulated one, so after a matrix's first vectors it
// is done for a sample. A prime, so that no position in a batch is always missed.
constexpr int64_t kFirstComparedVectors = 4;
constexpr int64_t kVectorsPerComparison = 17;

struct Room final : Allocation {
  explicit Room(const Tiling& where)
      : tiling(where), claim(std::make_shared<Residency::Claim>(Residency::Claim{where.rows})) {}

  Tiling tiling;
  std::shared_ptr<Residency::Claim> claim;
  ShapeCosts costs{};
  // It outlasts an eviction, as the copy that a host would load from again.
  std::unique_ptr<LoadedMatrix> matrix;
};

const Room* room_of(const Product& product) {
  return static_cast<const Room*>(product.weights.resident.get());
}

}  // namespace

Simulator::Simulator(const Preset& preset, Method method, cpu::Isa isa)
    : preset_(preset),
      method_(method),
      isa_(isa),
      host_(host_kernels(isa)),
      costs_(kMostKnownShapes),
      residency_(preset.free_rows()) {}

std::shared_ptr<Allocation> Simulator::allocate(const MatrixShape& shape) {
  const Tiling tiling(preset_, shape.outputs(), shape.inputs);
  return tiling.rows <= preset_.free_rows() ? std::make_shared<Room>(tiling) : nullptr;
}

void Simulator::load(Allocation& room, const StridedMatrix& matrix, core::Precision /*precision*/,
                     core::Threads& /*threads*/) {
  auto& own = static_cast<Room&>(room);
  const core::Key shape{own.tiling.outputs, own.tiling.inputs};
  auto costs = costs_.find(shape);
  if (!costs)
    costs = costs_.insert(shape, std::make_shared<const ShapeCosts>(measure(preset_, own.tiling)));
  own.costs = *costs;
  own.matrix = method_ == Method::kFast ? load_for_speed(preset_, costs->product, matrix, isa_)
                                        : load_for_reference(preset_, own.tiling, matrix);
}

std::unique_lock<std::mutex> Simulator::reserve() {
  static std::mutex& all_simulators = core::make_fork_safe_mutex();
  return std::unique_lock(all_simulators);
}

void Simulator::upload(const Product& product) {
  account_ = &ledger_.account_of(product);
  const Room* room = room_of(product);
  if (room == nullptr) return;
  if (room->claim->latest_use == 0) {
    ++account_->loads;
    account_->setup_cycles += room->costs.load.cycles;
  } else if (!room->claim->is_met) {
    core::count(core::Counter::kPimWeightLoads);
    ++account_->reloads;
    account_->reloading += room->costs.load;
  }
  account_->evictions += residency_.meet(room->claim);
  const std::pair program{room->tiling.passes, room->tiling.tiles};
  if (std::exchange(uploaded_, program) != program)
    account_->setup_cycles += room->costs.upload_cycles;
}

void Simulator::execute(const Product& product) {
  const MatrixShape& shape = product.matrix.shape;
  const int64_t weights = shape.outputs() * shape.inputs;
  sums_.resize(product.x.count * shape.outputs());
  account_->rows = Tiling(preset_, shape.outputs(), shape.inputs).rows;
  account_->host_weights += weights;
  ++account_->products;
  const Room* room = room_of(product);
  if (room == nullptr) {
    multiply_on_host(product, product.x, sums_.data());
    account_->refused_weights += weights;
    account_->vectors += product.x.count;
    return;
  }
  account_->work += room->matrix->multiply(product.x, sums_.data(), product.threads);
  account_->multiply_adds += weights * product.x.count;
  if (product.could_join_previous) account_->joinable_weights += weights;
  for (int64_t i = 0; i < product.x.count; ++i) compare_with_float32(product, i);
}

void Simulator::read_back(const Product& product) {
  const int64_t outputs = product.matrix.shape.outputs();
  std::ranges::copy(sums_, product.y);
  for (int64_t i = 0; product.bias != nullptr && i < product.x.count; ++i) {
    float* y = product.y + i * outputs;
    std::transform(y, y + outputs, product.bias, y, std::plus());
  }
}

void Simulator::multiply_on_host(const Product& product, InputRows x, float* sums) {
  BoundMatrix in_place = product.weights;
  in_place.resident = nullptr;
  host_.multiply({product.matrix, in_place, x, nullptr, sums, product.threads});
}

void Simulator::compare_with_float32(const Product& product, int64_t vector) {
  const int64_t outputs = product.matrix.shape.outputs();
  const auto got = std::span(sums_).subspan(vector * outputs, outputs);
  const int64_t number = account_->vectors++;
  if (number >= kFirstComparedVectors && number % kVectorsPerComparison != 0 &&
      std::ranges::all_of(got, [](float sum) { return std::isfinite(sum); })) {
    return;
  }
  std::vector<float> want(outputs);
  multiply_on_host(product, {product.x.first + vector * product.x.stride, 0, 1}, want.data());
  for (int64_t i = 0; i < outputs; ++i) {
    if (!std::isfinite(want[i])) continue;
    if (std::isfinite(got[i])) {
      account_->squared_error += std::pow(double{got[i]} - want[i], 2);
      account_->squared_norm += std::pow(double{want[i]}, 2);
    } else {
      ++account_->overflows;
    }
  }
}

Simulator::Statement Simulator::statement() {
  const auto reservation = reserve();
  return {ledger_.accounts(), residency_.rows_in_use()};
}

void Simulator::reset() {
  const auto reservation = reserve();
  ledger_ = {};
}

}  // namespace torch_accel::pim::sim
