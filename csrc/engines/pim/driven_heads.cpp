#include "engines/pim/driven_heads.h"

#include "engines/pim/attention_tasks.h"

namespace torch_accel::pim {
namespace {

struct Head {
  BoundMatrix matrix;
  InputRows x;
  float* y;
};

BoundMatrix floats_at(const float* first, int64_t row_stride, int64_t input_stride) {
  return {nullptr, first, graph::Type::kFloat32, row_stride, input_stride};
}

template <typename HeadAt>
void multiply(const HostRun& run, Driver& driver, const MatrixShape& shape, int64_t count,
              int64_t sequences, const HeadAt& head_at) {
  const Program::Matrix matrix{graph::kAbsent, shape, "attention"};
  std::vector<Head> heads;
  std::vector<Product> products;
  heads.reserve(count);  // The products refer to them.
  products.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    const Head& head = heads.emplace_back(head_at(i));
    products.push_back({matrix, head.matrix, head.x, nullptr, head.y, run.bindings.threads});
  }
  driver.multiply_heads(products, sequences);
}

// Turns one query's scores into weights. A hidden key's score may have overflowed.
void weigh(const HostRun& run, const Attention& op, const float* mask, int64_t query,
           std::span<float> scores) {
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    const float term = mask != nullptr ? mask[key] : 0;
    const bool is_hidden = term == kMinusInfinity || (op.is_causal && key > query);
    scores[key] = is_hidden ? kMinusInfinity : scores[key] + term;
  }
  if (std::ranges::count(scores, kMinusInfinity) == std::ssize(scores)) {
    std::ranges::fill(scores, 0.0F);
  } else {
    run.kernels.softmax(scores.data(), std::ssize(scores), false, scores.data());
  }
}

}  // namespace

void drive_batched_product(const HostRun& run, Driver& driver, const BatchedProduct& product) {
  const Bindings& slots = run.bindings;
  // The stride between single units may be any number.
  const int64_t row_stride = product.y_input_stride == 1 ? product.y_unit_stride : 1;
  multiply(run, driver, {1, product.units, product.inputs}, places_in(product.batch), 1,
           [&](int64_t place) {
             const Axis at = offsets_at(product.batch, place);
             return Head{
                 floats_at(slots.at(product.y) + at.y_stride, row_stride, product.y_input_stride),
                 {slots.at(product.x) + at.x_stride, product.x_row_stride, product.rows},
                 slots.at(product.to) + at.to_stride};
           });
}

void drive_attention(const HostRun& run, Driver& driver, const Attention& attention) {
  const int64_t heads = attention.batch * attention.heads;
  const int64_t queries = attention.query.rows;
  const int64_t keys = attention.key.rows;
  const int64_t depth = attention.query.columns;
  const int64_t columns = attention.value.columns;
  const int64_t sharers = attention.heads / attention.key_heads;
  const auto row_of = [&](const Heads& all, int64_t head, int64_t row, int64_t group = 1) {
    return run.bindings.at(all.row(head / attention.heads, head % attention.heads / group, row));
  };
  std::vector<float> scaled(heads * queries * depth);
  std::vector<float> scores(heads * queries * keys);
  std::vector<float> sums(heads * queries * columns);

  // Before the product, which keeps the scores within a narrow format's range.
  for (int64_t i = 0; i < heads * queries; ++i) {
    const float* query = row_of(attention.query, i / queries, i % queries);
    std::transform(query, query + depth, &scaled[i * depth],
                   [&](float value) { return value * attention.scale; });
  }
  multiply(run, driver, {1, keys, depth}, heads, attention.batch, [&](int64_t head) {
    return Head{floats_at(row_of(attention.key, head, 0, sharers), attention.key.row_stride, 1),
                {&scaled[head * queries * depth], depth, queries},
                &scores[head * queries * keys]};
  });
  for (int64_t i = 0; i < heads * queries; ++i) {
    weigh(run, attention, row_of(attention.mask, i / queries, i % queries), i % queries,
          std::span(scores).subspan(i * keys, keys));
  }
  multiply(run, driver, {1, columns, keys}, heads, attention.batch, [&](int64_t head) {
    return Head{floats_at(row_of(attention.value, head, 0, sharers), 1, attention.value.row_stride),
                {&scores[head * queries * keys], keys, queries},
                &sums[head * queries * columns]};
  });
  for (int64_t i = 0; i < heads * queries; ++i)
    std::copy_n(&sums[i * columns], columns, row_of(attention.to, i / queries, i % queries));
}

}  // namespace torch_accel::pim
