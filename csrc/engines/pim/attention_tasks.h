#pragma once

#include <limits>

#include "engines/pim/host_matrix.h"

// Attention on the host. Neither way keeps all scores: each takes the keys block by block.

namespace torch_accel::pim {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// For a decoder's step. An item is a part of one head's keys, with all the queries that share it.
// So a cache is read once, even while it is copied.
class FewQueriesTask {
 public:
  FewQueriesTask(const HostRun& run, const Attention& attention) : run_(run), op_(attention) {}

  [[nodiscard]] static int64_t workspace_floats(const Attention& attention);
  [[nodiscard]] int64_t items() const { return op_.batch * op_.key_heads * op_.parts(); }
  void run(int64_t item, float* workspace) const;

 private:
  const HostRun& run_;
  const Attention& op_;
};

// Joins those parts. An item is one entry of the batch.
class MergeTask {
 public:
  MergeTask(const HostRun& run, const Merge& merge) : run_(run), op_(merge.attention) {}

  [[nodiscard]] int64_t items() const { return op_.batch; }
  void run(int64_t item, float* workspace) const;

 private:
  const HostRun& run_;
  const Attention& op_;
};

// For a prompt or an encoder. An item is a block of one head's queries. They play the weights of
// both products, so the keys and the values need no other layout.
class ManyQueriesTask {
 public:
  ManyQueriesTask(const HostRun& run, const Attention& attention);

  [[nodiscard]] static int64_t workspace_floats(const Attention& attention);
  [[nodiscard]] int64_t items() const { return op_.batch * op_.heads * blocks_; }
  void run(int64_t item, float* workspace) const;

 private:
  const HostRun& run_;
  const Attention& op_;
  int64_t block_queries_ = 0;
  int64_t blocks_ = 0;
};

}  // namespace torch_accel::pim
