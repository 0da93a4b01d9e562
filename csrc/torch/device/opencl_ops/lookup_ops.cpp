// Ops that read by index: selections, embeddings and their bags.

#include <numeric>

#include "engines/opencl/bags.h"
#include "engines/opencl/elementwise.h"
#include "engines/opencl/indices.h"
#include "engines/opencl/reduce.h"
#include "torch/device/opencl_ops/registry.h"

namespace torch_accel::device::opencl_ops {
namespace {

using ops::Contribution;
using ops::Function;

Shape indices_within(const Array& array, int64_t size) {
  Shape indices = ops::read_indices(array);
  ops::require_within(indices, size);
  return indices;
}

Values look_up(const Call& call, const Shape& shape, const Array& source,
               const ops::Lookup& lookup) {
  indices_within(lookup.index, source.sizes[lookup.axis]);
  const Result result = call.make(shape, call.tensor(0).scalar_type());
  ops::map(call.runner, result.array, Function::copy, {source}, lookup);
  return {result.tensor};
}

Values index_select(const Call& call) {
  const Array source = call.array(0);
  const int64_t axis = axis_of(call[1].toInt(), source.rank());
  Array index = call.array(2);
  require(index.rank() <= 1, kOtherShapes);
  if (index.rank() == 0) index = index.widened(0);
  Shape shape = source.sizes;
  shape[axis] = index.sizes[0];
  return look_up(call, shape, source, {axis, index.along(axis, source.rank())});
}

Values gather(const Call& call) {
  Array source = call.array(0);
  const int64_t axis = axis_of(call[1].toInt(), source.rank());
  const Array index = call.array(2);
  require(index.rank() == source.rank(), kOtherShapes);
  for (int64_t other = 0; other < source.rank(); ++other) {
    if (other == axis) continue;
    require(index.sizes[other] <= source.sizes[other], kOtherShapes);
    source.sizes[other] = index.sizes[other];
  }
  return look_up(call, index.sizes, source, {axis, index});
}

// The gradient of `index_select`.
Values index_add(const Call& call) {
  const Array self = call.reals(0);
  const Array source = call.reals(3, self.type);
  const int64_t axis = axis_of(call[1].toInt(), self.rank());
  const Shape indices = indices_within(call.array(2), self.sizes[axis]);
  const int64_t count = std::ssize(indices);
  require(call.tensor(2).dim() == 1 && source.sizes == self.narrowed(axis, 0, count).sizes,
          kOtherShapes);
  const Result result = call.schema.is_mutable()
                            ? Result{call.tensor(0), call.target(call.tensor(0))}
                            : call.make(self.sizes, call.tensor(0).scalar_type());
  require(result.array.memory != source.memory, "the result overlaps an operand");
  const Array alpha = constant_for(call[4].toScalar(), call.tensor(0).scalar_type());

  // As matrices, with the axis swapped to the front.
  Shape order(self.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[axis]);
  const int64_t columns = source.elements() / count;
  std::vector<Contribution> contributions;
  for (int64_t i = 0; i < count; ++i) contributions.push_back({indices[i], i});
  const Array sums = call.runner.scratch(self.permuted(order).sizes);
  ops::sum_rows(call.runner, sums.reshaped({self.sizes[axis], columns}),
                ops::as_row_major(call.runner, source.permuted(order), source.type)
                    .reshaped({count, columns}),
                contributions);
  ops::map(call.runner, result.array, Function::add, {self, sums.permuted(order), alpha});
  return {result.tensor};
}

// The gradient of a table of `rows` rows.
Values table_gradient(const Call& call, int64_t rows, const Array& gradient,
                      std::span<const Contribution> contributions, const Array& weights = {}) {
  const Result result = call.make({rows, gradient.sizes[1]}, call.tensor(0).scalar_type());
  ops::sum_rows(call.runner, result.array, gradient, contributions, weights);
  return {result.tensor};
}

Values embedding_backward(const Call& call) {
  Array gradient = call.reals(0);
  const int64_t rows = call[2].toInt();
  const Shape indices = indices_within(call.array(1), rows);
  const int64_t count = std::ssize(indices);
  require(gradient.rank() > 0 && gradient.elements() == count * gradient.sizes.back(),
          kOtherShapes);
  gradient = ops::as_row_major(call.runner, gradient, gradient.type);

  std::unordered_map<int64_t, float> repeats;
  if (call[4].toBool()) {
    for (const int64_t index : indices) ++repeats[index];
  }
  std::vector<Contribution> contributions;
  for (int64_t i = 0; i < count; ++i) {
    contributions.push_back({indices[i] == call[3].toInt() ? -1 : indices[i], i,
                             repeats.empty() ? 1 : 1 / repeats[indices[i]]});
  }
  return table_gradient(call, rows, gradient.reshaped({count, gradient.sizes.back()}),
                        contributions);
}

// Which bag each index belongs to.
struct Bags {
  // The offsets follow the indices, and a last one may stand for the end.
  Bags(const Call& call, size_t first, int64_t count, int64_t rows, int64_t mode, int64_t padding)
      : indices(indices_within(call.array(first), rows)), sizes(count) {
    require(mode == 0 || mode == 1, "it has only the modes sum and mean");
    Shape offsets = ops::read_indices(call.array(first + 1));
    require(call.tensor(first).dim() == 1 && call.tensor(first + 1).dim() == 1 &&
                call.tensor(first).dtype() == call.tensor(first + 1).dtype(),
            kOtherShapes);
    if (std::ssize(offsets) == count) offsets.push_back(std::ssize(indices));
    require(std::ssize(offsets) == count + 1 && offsets.front() == 0 &&
                offsets.back() == std::ssize(indices) && std::ranges::is_sorted(offsets),
            "the offsets do not divide the indices");
    for (int64_t bag = 0; bag < count; ++bag) {
      const auto members =
          std::span(indices).subspan(offsets[bag], offsets[bag + 1] - offsets[bag]);
      sizes[bag] = std::ssize(members) - std::ranges::count(members, padding);
      for (const int64_t index : members) {
        owners.push_back(bag);
        contributions.push_back({index == padding ? -1 : bag, index});
      }
    }
  }

  [[nodiscard]] Array weights(const Call& call, size_t index, ops::Type type, int64_t mode) const {
    if (!call.has(index)) return {};
    Array given = call.reals(index, type);
    require(mode == 0 && given.sizes == Shape{std::ssize(indices)}, kOtherShapes);
    return given;
  }

  Shape indices;
  Shape sizes;
  Shape owners;
  std::vector<Contribution> contributions;
};

at::Tensor listed(const Call& call, const Shape& values, c10::ScalarType dtype) {
  const Result result = call.make({std::ssize(values)}, dtype);
  result.array.memory->on_host(core::Access::kOverwrite);
  void* data = result.array.memory->address();
  if (dtype == at::kLong) {
    std::ranges::copy(values, static_cast<int64_t*>(data));
  } else {
    std::ranges::copy(values, static_cast<int32_t*>(data));
  }
  return result.tensor;
}

Values embedding_bag(const Call& call) {
  const Array table = call.reals(0);
  const int64_t count = call.tensor(2).numel() - (call[7].toBool() ? 1 : 0);
  require(table.rank() == 2 && count > 0, kOtherShapes);
  const int64_t mode = call[4].toInt();
  const Bags bags(call, 1, count, table.sizes[0], mode, call[8].toInt());
  const Result result = call.make({count, table.sizes[1]}, call.tensor(0).scalar_type());
  ops::sum_rows(call.runner, result.array, table, bags.contributions,
                bags.weights(call, 6, table.type, mode),
                mode == 0 ? ops::Total::kSum : ops::Total::kMean);
  // ATen's backward pass reads these, should that be the one to run.
  const c10::ScalarType dtype = call.tensor(1).scalar_type();
  return {result.tensor, listed(call, bags.owners, dtype), listed(call, bags.sizes, dtype),
          listed(call, Shape(count), dtype)};
}

Values embedding_bag_backward(const Call& call) {
  const Array gradient = call.reals(0);
  require(gradient.rank() == 2, kOtherShapes);
  require(!call[7].toBool() && !call[9].toBool(), "the gradient is sparse, or scaled by frequency");
  const int64_t rows = call[6].toInt();
  const int64_t mode = call[8].toInt();
  Bags bags(call, 1, gradient.sizes[0], rows, mode, call[11].toInt());
  for (Contribution& each : bags.contributions) {
    if (each.to < 0) continue;
    if (mode == 1) each.factor = 1 / static_cast<float>(bags.sizes[each.to]);
    std::swap(each.to, each.from);
  }
  return table_gradient(call, rows, gradient, bags.contributions,
                        bags.weights(call, 10, gradient.type, mode));
}

Values bag_weights_backward(const Call& call) {
  const Array gradient = call.reals(0);
  const Array table = call.reals(1, gradient.type);
  require(gradient.rank() == 2 && table.rank() == 2 && gradient.sizes[1] == table.sizes[1] &&
              call[5].toInt() == 0,
          kOtherShapes);
  const Bags bags(call, 2, gradient.sizes[0], table.sizes[0], 0, call[6].toInt());
  const int64_t count = std::ssize(bags.indices);
  std::vector<Contribution> spread;
  for (const Contribution& each : bags.contributions) {
    spread.push_back({each.to < 0 ? -1 : std::ssize(spread), each.to});
  }
  const Array of_bags = call.runner.scratch({count, table.sizes[1]});
  const Array rows = call.runner.scratch(of_bags.sizes);
  ops::sum_rows(call.runner, of_bags, gradient, spread);
  ops::map(call.runner, rows, Function::copy, {table}, ops::Lookup{0, call.array(2).along(0, 2)});
  const Result result = call.make({count}, call.tensor(0).scalar_type());
  ops::reduce(call.runner, result.array.along(0, 2), {ops::Term::kProduct}, {of_bags, rows});
  return {result.tensor};
}

}  // namespace

std::vector<OpenclOp> lookup_ops() {
  return {
      {{"index_select"}, index_select},
      {{"index_add", "index_add_"}, index_add, 3},
      {{"gather"}, gather},
      {{"embedding_dense_backward"}, embedding_backward},
      {{"_embedding_bag", "_embedding_bag_forward_only"}, embedding_bag},
      {{"_embedding_bag_backward"}, embedding_bag_backward},
      {{"_embedding_bag_per_sample_weights_backward"}, bag_weights_backward, 3},
  };
}

}  // namespace torch_accel::device::opencl_ops
