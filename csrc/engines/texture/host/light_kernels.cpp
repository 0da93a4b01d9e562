// The kernels that do little for each float that they read.

#include <cmath>

#include "engines/texture/host/kernels.h"

#define HWY_TARGET_INCLUDE "engines/texture/host/light_kernels.cpp"
#include "cpu/dispatch.h"
#include "cpu/simd_transpose.h"
#include "engines/texture/host/strips.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::texture::host::HWY_NAMESPACE {
namespace {

template <typename Visit>
HWY_INLINE void for_each_row(const Axes& shape, Visit visit) {
  for (int64_t n = 0; n < shape[kBatch]; ++n) {
    for (int64_t row = 0; row < shape[kRow]; ++row) visit(n, row);
  }
}

// Turns each row of pixels into one pixel, if no image has gaps between them.
void join_pixels(std::span<Image* const> images) {
  join_rows(images);
  const int64_t channels = images.front()->shape[kChannel];
  const auto is_constant = [&](const Image* image) {
    return image->strides[kColumn] == 0 && (channels == 1 || image->strides[kChannel] == 0);
  };
  const auto is_dense = [&](const Image* image) {
    return (image->is_interleaved() && image->strides[kColumn] == channels) || is_constant(image);
  };
  if (!std::ranges::all_of(images, is_dense)) return;
  for (Image* image : images) {
    image->strides[kChannel] = is_constant(image) ? 0 : 1;
    image->shape[kChannel] *= std::exchange(image->shape[kColumn], 1);
  }
}

// `formula` of the channels of each pixel.
template <typename Formula>
HWY_INLINE void map_with(const Image& x, const Image& y, const Image& to, Formula formula) {
  const int64_t channels = to.shape[kChannel];
  const bool repeats_x = x.strides[kChannel] == 0;
  const bool repeats_y = y.strides[kChannel] == 0;
  const std::array steps{x.strides[kColumn], y.strides[kColumn], to.strides[kColumn]};
  for_each_row(to.shape, [&](int64_t n, int64_t row) HWY_ATTR {
    const float* first = x.at(n, row);
    const float* second = y.at(n, row);
    float* result = to.at(n, row);
    for (int64_t left = to.shape[kColumn]; left > 0; --left) {
      for (int64_t i = 0; i < channels; i += kWidth) {
        const int64_t count = channels - i;
        store_first(result + i,
                    formula(repeats_x ? splat(*first) : load_first(first + i, count),
                            repeats_y ? splat(*second) : load_first(second + i, count)),
                    count);
      }
      first += steps[0];
      second += steps[1];
      result += steps[2];
    }
  });
}

void map(graph::Mapping mapping, const Image& first, const Image& second, const Image& result) {
  Image x = first;
  Image y = mapping.function >= graph::Function::kAdd ? second : first;
  Image to = result;
  join_pixels(std::array{&to, &x, &y});
  const float a = mapping.a;
  const float b = mapping.b;
#define TORCH_ACCEL_CASE(name, ...) \
  case graph::Function::name:       \
    return map_with(x, y, to,       \
                    [=](Floats x, [[maybe_unused]] Floats y) HWY_ATTR { return __VA_ARGS__; });
  switch (mapping.function) { TORCH_ACCEL_MAP_FUNCTIONS(TORCH_ACCEL_CASE) }
#undef TORCH_ACCEL_CASE
}

void copy(const Image& source, const Image& destination) {
  if (core::product(destination.shape) == 0) return;
  Image from = source;
  Image to = destination;
  join_pixels(std::array{&to, &from});
  if (!to.is_interleaved() && to.is_planar()) {
    from = from.with_columns_as_channels();
    to = to.with_columns_as_channels();
  }
  if (to.is_interleaved() && (from.is_interleaved() || from.strides[kChannel] == 0)) {
    return map_with(from, from, to, [](Floats x, Floats /*same*/) HWY_ATTR { return x; });
  }
  const int64_t channels = to.shape[kChannel];
  const int64_t columns = to.shape[kColumn];
  const bool has_blocks =
      to.is_interleaved() && from.strides[kColumn] == 1 && std::min(channels, columns) >= 4;
  for_each_row(to.shape, [&](int64_t n, int64_t row) HWY_ATTR {
    const float* first = from.at(n, row);
    float* result = to.at(n, row);
    if (has_blocks && columns >= kWidth) {
      transpose(kFloats, first, from.strides[kChannel], channels, columns, result,
                to.strides[kColumn]);
    } else if (has_blocks) {
      transpose(hn::FixedTag<float, 4>(), first, from.strides[kChannel], channels, columns, result,
                to.strides[kColumn]);
    } else {
      const Axis inner = channels < columns ? kColumn : kChannel;
      const Axis outer = channels < columns ? kChannel : kColumn;
      for (int64_t i = 0; i < to.shape[outer]; ++i) {
        for (int64_t j = 0; j < to.shape[inner]; ++j) {
          result[i * to.strides[outer] + j * to.strides[inner]] =
              first[i * from.strides[outer] + j * from.strides[inner]];
        }
      }
    }
  });
}

// Calls visit<Vectors>(first channel, floats in the last vector), for blocks of four while they
// last.
template <typename Visit>
HWY_INLINE void for_each_block(Range channels, Visit visit) {
  int64_t first = channels.first;
  for (; first + 4 * kWidth <= channels.end; first += 4 * kWidth) {
    visit(std::integral_constant<int64_t, 4>(), first, kWidth);
  }
  for (; first < channels.end; first += kWidth) {
    visit(std::integral_constant<int64_t, 1>(), first, channels.end - first);
  }
}

Range range_of(const Box& box, Axis axis) {
  return {box.first[axis], box.first[axis] + box.shape[axis]};
}

// The input positions of one window along one axis.
struct Reach : Range {
  int64_t with_padding;  // How many positions it covers, padding included.
};

HWY_INLINE Reach reach_of(bool is_adaptive, const arguments::Slide& slide, int64_t output,
                          int64_t outputs, int64_t inputs) {
  if (is_adaptive) {
    const Range range{output * inputs / outputs, core::ceil_div((output + 1) * inputs, outputs)};
    return {range, range.size()};
  }
  const int64_t first = output * slide.stride - slide.pad;
  const int64_t end =
      std::min(first + int64_t{slide.size - 1} * slide.dilation + 1, inputs + slide.pad);
  return {
      {first >= 0 ? first : first + core::round_up(-first, slide.dilation), std::min(end, inputs)},
      end - first};
}

template <bool TakesMax>
HWY_INLINE void pool_pixel(const arguments::Pooling& pooling, const Image& x, Range rows,
                           Range columns, float divisor, Range channels, float* to) {
  const auto joined = [](Floats a, Floats b) HWY_ATTR { return TakesMax ? larger(a, b) : a + b; };
  const Floats neutral = splat(TakesMax ? -kInfinity : 0.0F);
  for_each_block(channels, [&](auto vectors, int64_t first, int64_t count) HWY_ATTR {
    constexpr int64_t kVectors = decltype(vectors)::value;
    Floats result[kVectors];
    TORCH_ACCEL_UNROLLED(v, kVectors) result[v] = neutral;
    for (int64_t row = rows.first; row < rows.end; row += pooling.down.dilation) {
      // Summing row by row keeps the rounding error of a large window small.
      Floats of_row[kVectors];
      TORCH_ACCEL_UNROLLED(v, kVectors) of_row[v] = TakesMax ? result[v] : neutral;
      for (int64_t column = columns.first; column < columns.end;
           column += pooling.across.dilation) {
        const float* from = x.at(0, row, column) + first;
        TORCH_ACCEL_UNROLLED(v, kVectors)
        of_row[v] = joined(load_first(from + v * kWidth, count), of_row[v]);
      }
      TORCH_ACCEL_UNROLLED(v, kVectors) result[v] = TakesMax ? of_row[v] : result[v] + of_row[v];
    }
    TORCH_ACCEL_UNROLLED(v, kVectors) {
      store_first(to + first + v * kWidth, TakesMax ? result[v] : result[v] / divisor, count);
    }
  });
}

void pool(const arguments::Pooling& pooling, const Image& x, const Image& y, const Box& box) {
  const bool is_adaptive = pooling.adaptive != 0;
  const Range channels = range_of(box, kChannel);
  for_each_row(box.shape, [&](int64_t image, int64_t line) HWY_ATTR {
    const int64_t n = box.first[kBatch] + image;
    const int64_t row = box.first[kRow] + line;
    const Image planes = x.along(kBatch, n, 1);
    const Reach rows = reach_of(is_adaptive, pooling.down, row, y.shape[kRow], x.shape[kRow]);
    for (auto [column, end] = range_of(box, kColumn); column < end; ++column) {
      const Reach columns =
          reach_of(is_adaptive, pooling.across, column, y.shape[kColumn], x.shape[kColumn]);
      float* to = y.at(n, row, column);
      if (pooling.take_max != 0) {
        pool_pixel<true>(pooling, planes, rows, columns, 1, channels, to);
        continue;
      }
      const int64_t count = pooling.count_padding != 0 ? rows.with_padding * columns.with_padding
                                                       : rows.size() * columns.size();
      pool_pixel<false>(pooling, planes, rows, columns,
                        static_cast<float>(pooling.divisor != 0 ? pooling.divisor : count),
                        channels, to);
    }
  });
}

void resize(const Taps& down, const Taps& across, const Image& x, const Image& y, const Box& box) {
  const auto weighed = [](const Taps& taps, int64_t tap, Floats value, Floats sum) HWY_ATTR {
    return taps.weights.empty() ? value : hn::MulAdd(splat(taps.weights[tap]), value, sum);
  };
  for_each_row(box.shape, [&](int64_t image, int64_t line) HWY_ATTR {
    const int64_t n = box.first[kBatch] + image;
    const int64_t row = box.first[kRow] + line;
    for (auto [column, end] = range_of(box, kColumn); column < end; ++column) {
      const Range rows{down.starts[row], down.starts[row + 1]};
      const Range columns{across.starts[column], across.starts[column + 1]};
      float* to = y.at(n, row, column);
      for_each_block(range_of(box, kChannel), [&](auto vectors, int64_t first,
                                                  int64_t count) HWY_ATTR {
        constexpr int64_t kVectors = decltype(vectors)::value;
        Floats result[kVectors];
        TORCH_ACCEL_UNROLLED(v, kVectors) result[v] = splat(0.0F);
        for (int64_t i = rows.first; i < rows.end; ++i) {
          Floats of_row[kVectors];
          TORCH_ACCEL_UNROLLED(v, kVectors) of_row[v] = splat(0.0F);
          for (int64_t j = columns.first; j < columns.end; ++j) {
            const float* from = x.at(n, down.positions[i], across.positions[j]) + first;
            TORCH_ACCEL_UNROLLED(v, kVectors) {
              of_row[v] = weighed(across, j, load_first(from + v * kWidth, count), of_row[v]);
            }
          }
          TORCH_ACCEL_UNROLLED(v, kVectors) result[v] = weighed(down, i, of_row[v], result[v]);
        }
        TORCH_ACCEL_UNROLLED(v, kVectors) store_first(to + first + v * kWidth, result[v], count);
      });
    }
  });
}

// Long sums are taken in runs, which keeps their rounding error small.
constexpr int64_t kRun = 256;

// Of `term` over a pixel's channels, in every lane.
template <typename Term>
HWY_INLINE Floats total_of(const float* x, int64_t channels, Term term) {
  Floats total = splat(0.0F);
  for (int64_t first = 0; first < channels; first += kRun * kWidth) {
    Floats run = splat(0.0F);
    for (int64_t i = first; i < std::min(first + kRun * kWidth, channels); i += kWidth) {
      const int64_t count = std::min<int64_t>(channels - i, kWidth);
      run += hn::IfThenElseZero(hn::FirstN(kFloats, count), term(load_first(x + i, count)));
    }
    total += run;
  }
  return hn::SumOfLanes(kFloats, total);
}

void standardize(const Normalization& how, const float* x, int64_t channels, const Finish& finish,
                 float* y) {
  const auto length = static_cast<float>(channels);
  const Floats mean =
      how.kind == Normalization::Kind::kStandard
          ? total_of(x, channels, [](Floats value) HWY_ATTR { return value; }) / length
          : splat(0.0F);
  const Floats squares =
      total_of(x, channels, [&](Floats value) HWY_ATTR { return (value - mean) * (value - mean); });
  const Floats scale = splat(1 / std::sqrt(hn::GetLane(squares) / length + how.epsilon));
  for (int64_t i = 0; i < channels; i += kWidth) {
    const int64_t count = channels - i;
    store_first(y + i, VectorFinish(finish, i, count)((load_first(x + i, count) - mean) * scale),
                count);
  }
}

void softmax(bool is_logarithmic, const float* x, int64_t channels, float* y) {
  // A NaN may or may not be taken for the largest, and gets into the sum either way.
  Floats largest = splat(-kInfinity);
  for (int64_t i = 0; i < channels; i += kWidth) {
    const int64_t count = std::min<int64_t>(channels - i, kWidth);
    largest =
        where(hn::FirstN(kFloats, count), hn::Max(largest, load_first(x + i, count)), largest);
  }
  largest = hn::MaxOfLanes(kFloats, largest);
  const auto store_all = [&](const float* from, const auto& formula) HWY_ATTR {
    for (int64_t i = 0; i < channels; i += kWidth) {
      store_first(y + i, formula(load_first(from + i, channels - i)), channels - i);
    }
  };
  store_all(x, [&](Floats value) HWY_ATTR { return exp(value - largest); });
  const Floats total = total_of(y, channels, [](Floats value) HWY_ATTR { return value; });
  const Floats term = is_logarithmic ? log(total) : 1 / total;
  if (is_logarithmic)
    return store_all(x, [&](Floats value) HWY_ATTR { return value - largest - term; });
  store_all(y, [&](Floats value) HWY_ATTR { return value * term; });
}

void normalize_pixels(const Normalization& how, const Image& x, const Finish& finish,
                      const Image& y) {
  using Kind = Normalization::Kind;
  for_each_row(y.shape, [&](int64_t n, int64_t row) HWY_ATTR {
    for (int64_t column = 0; column < y.shape[kColumn]; ++column) {
      const float* from = x.at(n, row, column);
      float* to = y.at(n, row, column);
      if (how.kind < Kind::kSoftmax) {
        standardize(how, from, y.shape[kChannel], finish, to);
      } else {
        softmax(how.kind == Kind::kLogSoftmax, from, y.shape[kChannel], to);
      }
    }
  });
}

void sum(const Image& image, const float* centers, bool squares, float* totals) {
  Image x = image;
  join_rows(std::array{&x});
  for_each_block({0, x.shape[kChannel]}, [&](auto vectors, int64_t first, int64_t count) HWY_ATTR {
    constexpr int64_t kVectors = decltype(vectors)::value;
    Floats total[kVectors];
    Floats center[kVectors];
    TORCH_ACCEL_UNROLLED(v, kVectors) {
      total[v] = splat(0.0F);
      center[v] = centers == nullptr ? total[v] : load_first(centers + first + v * kWidth, count);
    }
    for_each_row(x.shape, [&](int64_t n, int64_t row) HWY_ATTR {
      for (int64_t start = 0; start < x.shape[kColumn]; start += kRun) {
        Floats run[kVectors];
        TORCH_ACCEL_UNROLLED(v, kVectors) run[v] = splat(0.0F);
        for (int64_t column = start; column < std::min(start + kRun, x.shape[kColumn]); ++column) {
          TORCH_ACCEL_UNROLLED(v, kVectors) {
            const Floats distance =
                load_first(x.at(n, row, column) + first + v * kWidth, count) - center[v];
            run[v] += squares ? distance * distance : distance;
          }
        }
        TORCH_ACCEL_UNROLLED(v, kVectors) total[v] += run[v];
      }
    });
    TORCH_ACCEL_UNROLLED(v, kVectors) store_first(totals + first + v * kWidth, total[v], count);
  });
}

constexpr LightKernels kKernels{copy, map, pool, resize, normalize_pixels, sum};

}  // namespace
}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::texture::host {

const LightKernels& light_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::texture::host
#endif
