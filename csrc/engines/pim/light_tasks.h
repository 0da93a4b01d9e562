#pragma once

#include "engines/pim/host_matrix.h"

namespace torch_accel::pim {

// What an instruction without weights works on: rows that can be done in any order.
struct Extent {
  int64_t rows, length;
  bool can_split_rows = false;
};

Extent extent_of(const Copy& copy);
Extent extent_of(const Map& map);
inline Extent extent_of(const Fill& fill) { return {1, fill.count, true}; }
inline Extent extent_of(const Normalize& norm) { return {norm.rows, norm.params.length}; }
template <typename RowWise>
Extent extent_of(const RowWise& instruction) {
  return {instruction.rows, instruction.length};
}

void run_light(const HostRun& run, const Copy& copy, Range rows, Range columns);
void run_light(const HostRun& run, const Fill& fill, Range rows, Range columns);
void run_light(const HostRun& run, const Map& map, Range rows, Range columns);
void run_light(const HostRun& run, const Reduce& reduce, Range rows, Range columns);
void run_light(const HostRun& run, const Normalize& norm, Range rows, Range columns);
void run_light(const HostRun& run, const Softmax& softmax, Range rows, Range columns);
void run_light(const HostRun& run, const Gather& gather, Range rows, Range columns);

template <typename Light>
class LightTask {
 public:
  LightTask(const HostRun& run, const Light& instruction)
      : run_(run), instruction_(instruction), extent_(extent_of(instruction)) {
    if (extent_.rows * extent_.length <= kItemElements) return;
    // A transposing copy needs whole cache lines on both sides.
    const int64_t least_rows = std::is_same_v<Light, Copy> ? std::min(kBankRows, extent_.rows) : 1;
    if (extent_.can_split_rows)
      block_length_ =
          std::min(extent_.length, core::round_up(kItemElements / least_rows, kBankRows));
    block_rows_ = std::max(kItemElements / block_length_, least_rows);
    row_blocks_ = core::ceil_div(extent_.rows, block_rows_);
    column_blocks_ = core::ceil_div(extent_.length, block_length_);
  }

  [[nodiscard]] int64_t items() const { return row_blocks_ * column_blocks_; }
  void run(int64_t item, float* /*workspace*/) const {
    const int64_t row_block = column_blocks_ == 1 ? item : item / column_blocks_;
    run_light(run_, instruction_, block_of(row_block, block_rows_, extent_.rows),
              block_of(item - row_block * column_blocks_, block_length_, extent_.length));
  }

 private:
  static constexpr int64_t kItemElements = 4096;

  const HostRun& run_;
  const Light& instruction_;
  Extent extent_;
  int64_t block_rows_ = extent_.rows, block_length_ = extent_.length;
  int64_t row_blocks_ = 1, column_blocks_ = 1;
};

}  // namespace torch_accel::pim
