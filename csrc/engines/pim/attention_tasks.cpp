#include "engines/pim/attention_tasks.h"

#include <cmath>
#include <utility>

namespace torch_accel::pim {
namespace {

constexpr int64_t kBlockKeys = 96;
// So many groups of queries share each block of keys and values, once that is fetched.
constexpr int64_t kMostGroups = 4;

// Hands out the pieces of a workspace.
struct Carver {
  float* next;

  float* take(int64_t floats) {
    return std::exchange(next, next + core::round_up(floats, kGroupRows));
  }
  float* take_filled(int64_t floats, float value) {
    std::fill_n(next, floats, value);
    return take(floats);
  }
};

// One head of one entry of the batch.
struct Rows {
  Rows(const HostRun& run, const Heads& all, int64_t batch, int64_t head)
      : kernels(run.kernels),
        heads(all),
        first(run.bindings.at<std::byte>(all.row(batch, head, 0))),
        type(static_cast<size_t>(all.type)) {}

  [[nodiscard]] std::byte* at(int64_t row, int64_t column = 0) const {
    return first + (row * heads.row_stride + column) * bytes_of(heads.type);
  }
  // As dense floats, which may be a copy in `buffer`.
  [[nodiscard]] const float* floats(Range rows, float* buffer) const {
    if (heads.type == graph::Type::kFloat32 && heads.row_stride == heads.columns)
      return reinterpret_cast<const float*>(at(rows.begin));
    kernels.widen[type]({at(rows.begin), heads.row_stride},
                        {buffer, heads.columns, rows.size(), heads.columns});
    return buffer;
  }
  // Those of the rows that `past` has.
  void copy_from(const Rows& past, Range rows) const {
    rows.end = std::min(rows.end, past.heads.rows);
    const bool is_dense =
        heads.row_stride == heads.columns && past.heads.row_stride == heads.columns;
    const int64_t run = is_dense ? rows.size() : 1;
    for (int64_t row = rows.begin; row < rows.end; row += run)
      std::memcpy(at(row), past.at(row), run * heads.columns * bytes_of(heads.type));
  }

  const HostKernels& kernels;
  const Heads& heads;
  std::byte* first;
  size_t type;
};

float reciprocal_of(float total, const Attention& op) {
  return total == 0 && op.gives_zeros_without_keys ? 0 : 1 / total;
}

int64_t rows_per_key_head(const Attention& op) { return op.heads / op.key_heads * op.query.rows; }

}  // namespace

int64_t FewQueriesTask::workspace_floats(const Attention& attention) {
  const int64_t columns = core::round_up(attention.query.columns, kGroupRows) +
                          core::round_up(attention.value.columns, kGroupRows);
  return rows_per_key_head(attention) * (columns + 5 * kGroupRows) + kGroupRows * kGroupRows;
}

void FewQueriesTask::run(int64_t item, float* workspace) const {
  const HostKernels& kernels = run_.kernels;
  const int64_t parts = op_.parts();
  const int64_t batch = item / parts / op_.key_heads;
  const int64_t key_head = item / parts % op_.key_heads;
  const int64_t sharers = op_.heads / op_.key_heads;
  const int64_t queries = op_.query.rows;
  const int64_t rows = sharers * queries;
  const int64_t depth = op_.query.columns;
  const int64_t columns = op_.value.columns;
  const Rows key(run_, op_.key, batch, key_head);
  const Rows value(run_, op_.value, batch, key_head);

  Carver memory{workspace};
  float* query = memory.take(rows * depth);
  float* scores = memory.take(rows * kGroupRows);
  float* mask = memory.take(rows * kGroupRows);
  float* largest = memory.take_filled(rows, kMinusInfinity);
  float* total = memory.take_filled(rows, 0);
  float* rescale = memory.take(rows);
  // As [group of columns][row][kGroupRows].
  float* sums = memory.take_filled(rows * core::round_up(columns, kGroupRows), 0);
  float* stage = memory.take(kGroupRows * kGroupRows);
  for (int64_t i = 0; i < sharers; ++i) {
    kernels.widen[0](
        {Rows(run_, op_.query, batch, key_head * sharers + i).first, op_.query.row_stride},
        {query + i * queries * depth, depth, queries, depth});
  }

  const HostMatrix keys_as_weights(
      kernels, {nullptr, key.first, op_.key.type, op_.key.row_stride, 1}, {1, op_.key.rows, depth});
  const HostMatrix values_as_weights(
      kernels, {nullptr, value.first, op_.value.type, 1, op_.value.row_stride},
      {1, columns, op_.key.rows}, true);
  const Range part = block_of(item % parts, Attention::kKeysPerPart,
                              op_.is_causal ? std::min(op_.key.rows, queries) : op_.key.rows);
  for (int64_t first = part.begin; first < part.end; first += kGroupRows) {
    const Range keys{first, std::min(first + kGroupRows, part.end)};
    key.copy_from({run_, op_.past_key, batch, key_head}, keys);
    value.copy_from({run_, op_.past_value, batch, key_head}, keys);
    keys_as_weights.multiply_units(keys, {0, depth}, {query, depth, rows}, scores,
                                   kZeroSums.data());
    for (int64_t i = 0, row = 0; i < sharers; ++i, row += queries) {
      const Rows terms(run_, op_.mask, batch, key_head * sharers + i);
      if (terms.first != nullptr)
        kernels.widen[0]({terms.at(0, first), op_.mask.row_stride},
                         {mask, kGroupRows, queries, keys.size()});
      kernels.weigh_by_query({scores + row * kGroupRows, terms.first != nullptr ? mask : nullptr,
                              queries, keys.size(), op_.scale, op_.replacement,
                              op_.is_causal ? -first : kGroupRows, largest + row, total + row,
                              rescale + row});
    }
    for (int64_t column = 0; column < columns; column += kGroupRows) {
      const Range units{column, std::min(column + kGroupRows, columns)};
      float* own = sums + column * rows;
      kernels.map({graph::Function::kMultiply}, {own, kGroupRows}, {rescale, 1, 0},
                  {own, kGroupRows, rows, kGroupRows});
      const InputRows weights{scores, kGroupRows, rows};
      if (units.size() % kBankRows == 0) {
        values_as_weights.multiply_units(units, keys, weights, own, nullptr);
      } else {
        kernels.multiply_banks[0](values_as_weights.stage(units, keys, stage), weights, own,
                                  nullptr);
      }
    }
  }

  for (int64_t row = 0; row < rows; ++row) {
    float* partial = run_.bindings.at(op_.partials) +
                     ((item / parts * rows + row) * parts + item % parts) * op_.partial_floats();
    partial[0] = largest[row];
    partial[1] = total[row];
    for (int64_t column = 0; column < columns; column += kGroupRows)
      std::copy_n(sums + column * rows + row * kGroupRows, std::min(kGroupRows, columns - column),
                  partial + 2 + column);
  }
}

void MergeTask::run(int64_t item, float* /*workspace*/) const {
  const int64_t pitch = op_.partial_floats();
  const int64_t all = op_.parts() * pitch;
  const int64_t rows = op_.heads * op_.query.rows;
  for (int64_t row = 0; row < rows; ++row) {
    float* partials = run_.bindings.at(op_.partials) + (item * rows + row) * all;
    float largest = partials[0];
    for (int64_t i = pitch; i < all; i += pitch) largest = std::max(largest, partials[i]);
    float total = 0;
    for (int64_t i = 0; i < all; i += pitch) {
      partials[i] = partials[i] == largest ? 1 : std::exp(partials[i] - largest);
      total += partials[i] * partials[i + 1];
    }
    const float share = reciprocal_of(total, op_);
    const Destination to{
        run_.bindings.at(op_.to.row(item, row / op_.query.rows, row % op_.query.rows)), 0, 1,
        op_.value.columns};
    run_.kernels.map({graph::Function::kAffine, partials[0] * share, -0.0F}, {partials + 2, 0}, {},
                     to);
    for (int64_t i = pitch; i < all; i += pitch)
      run_.kernels.map({graph::Function::kAdd, partials[i] * share}, {to.first, 0},
                       {partials + i + 2, 0}, to);
  }
}

ManyQueriesTask::ManyQueriesTask(const HostRun& run, const Attention& attention)
    : run_(run), op_(attention) {
  constexpr int64_t kItemsPerWorker = 4;
  const int64_t wanted =
      core::ceil_div(kItemsPerWorker * run.bindings.workers, op_.batch * op_.heads);
  const int64_t groups = std::clamp<int64_t>(op_.query.rows / wanted / kGroupRows, 1, kMostGroups);
  block_queries_ = block_size(op_.query.rows, groups * kGroupRows, kGroupRows);
  blocks_ = core::ceil_div(op_.query.rows, block_queries_);
}

int64_t ManyQueriesTask::workspace_floats(const Attention& attention) {
  const int64_t columns = attention.query.columns + attention.value.columns;
  return (kMostGroups * (columns + 2) + 2 * kBlockKeys + 3) * kGroupRows + columns * kBlockKeys;
}

void ManyQueriesTask::run(int64_t item, float* workspace) const {
  const HostKernels& kernels = run_.kernels;
  const int64_t batch = item / blocks_ / op_.heads;
  const int64_t head = item / blocks_ % op_.heads;
  const int64_t depth = op_.query.columns;
  const int64_t columns = op_.value.columns;
  const Rows key(run_, op_.key, batch, head / (op_.heads / op_.key_heads));
  const Rows value(run_, op_.value, batch, head / (op_.heads / op_.key_heads));
  const Rows terms(run_, op_.mask, batch, head);

  // Its arrays, like the scores and the mask, have a column for each query.
  struct Group {
    Range queries;
    int64_t lanes;
    float *query, *sums, *largest, *total;
  };
  Carver memory{workspace};
  const Range own = block_of(item % blocks_, block_queries_, op_.query.rows);
  std::array<Group, kMostGroups> all_groups{};
  const std::span groups = std::span(all_groups).first(core::ceil_div(own.size(), kGroupRows));
  int64_t next = own.begin;
  for (Group& group : groups) {
    const Range queries{next, std::min(next + kGroupRows, own.end)};
    next = queries.end;
    group = {queries,
             core::round_up(queries.size(), kBankRows),
             memory.take_filled(depth * kGroupRows, 0),
             memory.take(columns * kGroupRows),
             memory.take_filled(kGroupRows, kMinusInfinity),
             memory.take_filled(kGroupRows, 0)};
    kernels.widen[0](
        {Rows(run_, op_.query, batch, head).at(queries.begin), 1, op_.query.row_stride},
        {group.query, kGroupRows, depth, queries.size()});
  }
  float* scores = memory.take(kBlockKeys * kGroupRows);
  float* mask = terms.first == nullptr ? nullptr : memory.take_filled(kBlockKeys * kGroupRows, 0);
  float* rescale = memory.take(kGroupRows);
  float* key_buffer = memory.take(depth * kBlockKeys);
  float* value_buffer = memory.take(columns * kBlockKeys);

  const auto keys_seen_by = [&](Range queries) {
    return op_.is_causal ? std::min(op_.key.rows, queries.end) : op_.key.rows;
  };
  for (int64_t first = 0; first < keys_seen_by(own); first += kBlockKeys) {
    const Range block{first, std::min(first + kBlockKeys, keys_seen_by(own))};
    const float* keys = key.floats(block, key_buffer);
    const float* values = value.floats(block, value_buffer);
    for (const auto& [queries, lanes, query, sums, largest, total] : groups) {
      const int64_t count = std::min(block.end, keys_seen_by(queries)) - first;
      if (count <= 0) continue;
      kernels.multiply_banks[0]({query, kBankRows, lanes / kBankRows, kGroupRows, depth},
                                {keys, depth, count}, scores, kZeroSums.data());
      if (mask != nullptr) {
        kernels.widen[0]({terms.at(queries.begin, first), 1, op_.mask.row_stride},
                         {mask, kGroupRows, count, queries.size()});
      }
      kernels.weigh_by_key({scores, mask, lanes, count, op_.scale, op_.replacement,
                            op_.is_causal ? queries.begin - first : kBlockKeys, largest, total,
                            rescale});
      if (first > 0)
        kernels.map({graph::Function::kMultiply}, {sums, kGroupRows}, {rescale, 0},
                    {sums, kGroupRows, columns, lanes});
      kernels.multiply_banks[0]({scores, kBankRows, lanes / kBankRows, kGroupRows, count},
                                {values, 1, columns, columns}, sums,
                                first == 0 ? kZeroSums.data() : nullptr);
    }
  }

  for (const auto& [queries, lanes, query, sums, largest, total] : groups) {
    for (int64_t i = 0; i < lanes; ++i) total[i] = reciprocal_of(total[i], op_);
    kernels.map({graph::Function::kMultiply}, {sums, kGroupRows}, {total, 0},
                {sums, kGroupRows, columns, lanes});
    kernels.widen[0]({sums, 1, kGroupRows},
                     {run_.bindings.at(op_.to.row(batch, head, queries.begin)), op_.to.row_stride,
                      queries.size(), columns});
  }
}

}  // namespace torch_accel::pim
