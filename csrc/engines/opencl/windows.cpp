#include "engines/opencl/windows.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "engines/opencl/elementwise.h"
#include "engines/opencl/products.h"

namespace torch_accel::opencl::ops {
namespace {

const Shape kChannelsFirst{1, 0, 2, 3};
const Shape kLastTwoSwapped{0, 2, 1};

arguments::Images images_of(const Array& array) {
  if (array.is_constant()) return {Type::kConstant, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  const auto size = [&](size_t axis) { return static_cast<int>(array.sizes[axis]); };
  const auto stride = [&](size_t axis) { return static_cast<int>(array.strides[axis]); };
  return {array.type, static_cast<int>(array.offset),
          size(0),    size(1),
          size(2),    size(3),
          stride(0),  stride(1),
          stride(2),  stride(3)};
}

struct Sides {
  const Array& large;
  const Array& small;
  const Array& places;
  const Window& window;
};

// With a work item for each few columns of `planes` planes like those of `grid`.
void launch(Runner& runner, const char* kernel, const Array& grid, int64_t planes,
            std::span<const Use> uses, const Sides& sides) {
  const int64_t span = runner.span_for(0);
  const Window& window = sides.window;
  const arguments::Windows parameters{static_cast<int>(span),
                                      static_cast<int>(window.counts_padding),
                                      static_cast<int>(window.divisor),
                                      window.axes[0],
                                      window.axes[1],
                                      images_of(sides.large),
                                      images_of(sides.small),
                                      images_of(sides.places)};
  runner.launch({"windows.cl", kernel},
                {core::ceil_div(grid.sizes[3], span), grid.sizes[2], planes}, uses,
                by_value(parameters));
}

// For a kernel in which each position of `to` gathers from `from`.
void require_loops(const Runner& runner, const Window& window, const Array& to, const Array& from) {
  constexpr int64_t kMostTurnsPerTap = 8;
  int64_t taps = 1;
  for (const size_t i : {0, 1}) {
    const int64_t size = window.axes.at(i).size;
    const int64_t reach = (size - 1) * window.axes.at(i).dilation + 1;
    taps *= size != 0 ? reach : core::ceil_div(from.sizes[2 + i], to.sizes[2 + i]) + 1;
  }
  runner.require_loops(taps * (kMostTurnsPerTap + window.axes[0].padding + window.axes[1].padding));
}

// A few images of a conv, as matrices with a column for each position of `small`.
class Piece {
 public:
  Piece(Runner& runner, Array large, Array small, const Window& window)
      : runner_(runner), large_(std::move(large)), small_(std::move(small)), window_(window) {}

  // Pieces of the batch whose matrices stay small.
  template <typename Action>
  static void for_each(Runner& runner, const Array& large, const Array& small, const Window& window,
                       Action action) {
    constexpr int64_t kMostMatrixElements = int64_t{1} << 23;
    const int64_t batch = large.sizes[0];
    const int64_t lines = std::max(Piece(runner, large, small, window).lines(), small.sizes[1]);
    const int64_t images =
        std::max<int64_t>(kMostMatrixElements / lines / (small.sizes[2] * small.sizes[3]), 1);
    for (int64_t first = 0; first < batch; first += images) {
      const int64_t count = std::min(images, batch - first);
      action(
          Piece(runner, large.narrowed(0, first, count), small.narrowed(0, first, count), window),
          first == 0);
    }
  }

  [[nodiscard]] Array blank_windows() const { return blank(lines()); }
  [[nodiscard]] Array blank_channels() const { return blank(small_.sizes[1]); }

  [[nodiscard]] Array read_windows() const {
    Array matrix = blank_windows();
    launch(runner_, "unfold", small_, lines() * large_.sizes[0],
           std::array{writes(matrix), reads(large_)}, {large_, small_, {}, window_});
    return matrix;
  }
  void write_windows(const Array& matrix) const {
    require_loops(runner_, window_, large_, small_);
    launch(runner_, "fold", large_, large_.sizes[0] * large_.sizes[1],
           std::array{writes(large_), reads(matrix)}, {large_, small_, {}, window_});
  }

  [[nodiscard]] Array read_channels() const {
    Array matrix = blank_channels();
    copy(runner_, like_small(matrix), small_);
    return matrix;
  }
  void write_channels(const Array& matrix, const Array& bias) const {
    map(runner_, small_, Function::add, {like_small(matrix), bias, Array::constant(1.0)});
  }

 private:
  [[nodiscard]] int64_t lines() const {
    return large_.sizes[1] * window_.axes[0].size * window_.axes[1].size;
  }
  [[nodiscard]] Array blank(int64_t rows) const {
    return runner_.scratch(
        {window_.groups, rows / window_.groups, small_.elements() / small_.sizes[1]});
  }
  [[nodiscard]] Array like_small(const Array& matrix) const {
    return matrix.reshaped(small_.permuted(kChannelsFirst).sizes).permuted(kChannelsFirst);
  }

  Runner& runner_;
  Array large_;
  Array small_;
  const Window& window_;
};

Shape matrix_shape(const Array& filter, const Window& window) {
  return {window.groups, filter.sizes[0] / window.groups, filter.elements() / filter.sizes[0]};
}

Array filter_matrix(Runner& runner, const Array& filter, const Window& window) {
  return as_row_major(runner, filter).reshaped(matrix_shape(filter, window));
}

}  // namespace

void convolve(Runner& runner, const Array& small, const Array& large, const Array& filter,
              const Array& bias, const Window& window) {
  const Array weights = filter_matrix(runner, filter, window);
  Piece::for_each(runner, large, small, window, [&](const Piece& piece, bool /*is_first*/) {
    const Array sums = piece.blank_channels();
    multiply(runner, sums, weights, piece.read_windows());
    piece.write_channels(sums, bias);
  });
}

void convolve_back(Runner& runner, const Array& large, const Array& small, const Array& filter,
                   const Window& window) {
  const Array weights = filter_matrix(runner, filter, window).permuted(kLastTwoSwapped);
  Piece::for_each(runner, large, small, window, [&](const Piece& piece, bool /*is_first*/) {
    const Array sums = piece.blank_windows();
    multiply(runner, sums, weights, piece.read_channels());
    piece.write_windows(sums);
  });
}

void filter_gradient(Runner& runner, const Array& filter, const Array& large, const Array& small,
                     const Window& window) {
  const Array sums = runner.scratch(matrix_shape(filter, window));
  Piece::for_each(runner, large, small, window, [&](const Piece& piece, bool is_first) {
    multiply(runner, sums, piece.read_channels(), piece.read_windows().permuted(kLastTwoSwapped),
             sums, is_first ? 0 : 1);
  });
  copy(runner, filter, sums.reshaped(filter.sizes));
}

void pool(Runner& runner, const Array& small, const Array& places, const Array& large,
          const Window& window) {
  require_loops(runner, window, small, large);
  launch(runner, "pool", small, small.sizes[0] * small.sizes[1],
         std::array{writes(small), updates(places), reads(large)}, {large, small, places, window});
}

void pool_backward(Runner& runner, const Array& large, const Array& places, const Array& small,
                   const Window& window) {
  require_loops(runner, window, large, small);
  launch(runner, "pool_backward", large, large.sizes[0] * large.sizes[1],
         std::array{writes(large), reads(places), reads(small)}, {large, small, places, window});
}

}  // namespace torch_accel::opencl::ops
