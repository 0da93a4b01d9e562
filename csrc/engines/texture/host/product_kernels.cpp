// Direct convs. A strip of pixels by a panel of channels stays in registers over a chunk of the
// weights, and the next chunk is fetched meanwhile.

#include "engines/texture/host/kernels.h"

#define HWY_TARGET_INCLUDE "engines/texture/host/product_kernels.cpp"
#include "cpu/dispatch.h"
#include "engines/texture/host/strips.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::texture::host::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanelVectors = kRegisters / 8;
constexpr int64_t kMostVectors = std::min<int64_t>(kPanelVectors + 1, 4);
constexpr int64_t kChunkFloats = 16384;

// Each pixel of a strip also needs a general register. Few x86 machines lack AVX2, so their kernels
// are not worth a long build.
constexpr int64_t most_height(int64_t vectors) {
  if (kRegisters == 16 && kWidth == 4) return 3;
  return std::min<int64_t>(kRegisters * 3 / 4 / vectors, 8);
}

struct Chunk {
  std::span<const int32_t> offsets;
  const float* weights;
  bool is_first, is_last;
  bool is_contiguous;  // Whether the offsets count up by one.
  int64_t last;        // The channels in the last vector.
  uintptr_t ahead;
  uintptr_t ahead_step;
  VectorFinish finish[kMostVectors];
};

#define TORCH_ACCEL_EACH_SUM(i, v) TORCH_ACCEL_UNROLLED(i, Height) TORCH_ACCEL_UNROLLED(v, Vectors)

template <int64_t Height, int64_t Vectors>
HWY_INLINE void finish_strip(const Product& product, const Chunk& chunk, int64_t pixel,
                             Floats (&sums)[Height][Vectors]) {
  constexpr int64_t kLast = Vectors - 1;
  const int64_t first = product.channels.first;
  TORCH_ACCEL_EACH_SUM(i, v) sums[i][v] = chunk.finish[v](sums[i][v]);
  if (product.addends != nullptr) {
    const float* const* addends = product.addends + pixel;
    TORCH_ACCEL_UNROLLED(i, Height) {
      TORCH_ACCEL_UNROLLED(v, kLast) sums[i][v] += load(addends[i] + first + v * kWidth);
      sums[i][kLast] += load_first(addends[i] + first + kLast * kWidth, chunk.last);
    }
  }
  const Finish& finish = product.finish;
  if (finish.is_hardswish) {
    TORCH_ACCEL_EACH_SUM(i, v) sums[i][v] *= hardsigmoid(sums[i][v]);
  } else if (finish.least != -kInfinity) {
    TORCH_ACCEL_EACH_SUM(i, v) sums[i][v] = at_least(sums[i][v], finish.least);
  }
  if (finish.most != kInfinity)
    TORCH_ACCEL_EACH_SUM(i, v) sums[i][v] = at_most(sums[i][v], finish.most);
  float* const* outputs = product.outputs + pixel;
  const int64_t last = chunk.last;
  TORCH_ACCEL_UNROLLED(i, Height) {
    float* to = in_a_register(outputs[i] + first);
    TORCH_ACCEL_UNROLLED(v, kLast) store(to + v * kWidth, sums[i][v]);
    store_first(to + kLast * kWidth, sums[i][kLast], last);
  }
}

template <bool Depthwise, int64_t Height, int64_t Vectors>
void multiply_strips(const Product& product, Chunk& chunk, int64_t pixel, int64_t strips) {
  constexpr int64_t kPanel = Vectors * kWidth;
  for (; strips > 0; --strips, pixel += Height) {
    const float* corners[Height];
    Floats sums[Height][Vectors];
    TORCH_ACCEL_UNROLLED(i, Height)
    corners[i] = in_a_register(product.corners[pixel + i] + product.first_input);
    if (Depthwise || chunk.is_first) {
      TORCH_ACCEL_EACH_SUM(i, v) sums[i][v] = splat(0.0F);
    } else {
      TORCH_ACCEL_EACH_SUM(i, v)
      sums[i][v] = load(product.sums + (pixel + i) * kPanel + v * kWidth);
    }

    const float* weights = chunk.weights;
    uintptr_t ahead = chunk.ahead;
    const uintptr_t ahead_step = chunk.ahead_step;
    const int32_t* offset = chunk.offsets.data();
    const int32_t* end = offset + chunk.offsets.size();
    // With one vector, an index would double the instructions. Neighbouring inputs need none.
    if constexpr (Vectors == 1 && kWidth == 16 && !Depthwise) {
      constexpr int64_t kRun = 4;
      for (; chunk.is_contiguous && end - offset > kRun; offset += kRun, weights += kRun * kPanel) {
        fetch_ahead(ahead += kRun * ahead_step);
        Floats rows[kRun];
        TORCH_ACCEL_UNROLLED(k, kRun) rows[k] = load(weights + k * kPanel);
        TORCH_ACCEL_UNROLLED(i, Height) {
          const float* inputs = in_a_register(corners[i] + *offset);
          TORCH_ACCEL_UNROLLED(k, kRun)
          sums[i][0] = hn::MulAdd(splat(inputs[k]), rows[k], sums[i][0]);
        }
      }
    }
    do {
      const int64_t k = *offset;
      Floats row[Vectors];
      TORCH_ACCEL_UNROLLED(v, Vectors) row[v] = load(weights + v * kWidth);
      weights += kPanel;
      if constexpr (!Depthwise) fetch_ahead(ahead += ahead_step);
      TORCH_ACCEL_UNROLLED(i, Height) {
        const float* inputs = Depthwise ? in_a_register(corners[i] + k) : corners[i] + k;
        TORCH_ACCEL_UNROLLED(v, Vectors) {
          sums[i][v] = hn::MulAdd(Depthwise ? load(inputs + v * kWidth) : splat(*inputs), row[v],
                                  sums[i][v]);
        }
      }
    } while (++offset != end);
    chunk.ahead = ahead;

    if (Depthwise || chunk.is_last) {
      finish_strip(product, chunk, pixel, sums);
    } else {
      float* kept = product.sums + pixel * kPanel;
      TORCH_ACCEL_EACH_SUM(i, v) store(kept + i * kPanel + v * kWidth, sums[i][v]);
    }
  }
}

#undef TORCH_ACCEL_EACH_SUM

template <bool Depthwise, int64_t Vectors, int64_t... Less>
void multiply_panel(const Product& product, std::integer_sequence<int64_t, Less...> /*heights*/) {
  static constexpr std::array kByHeight{multiply_strips<Depthwise, Less + 1, Vectors>...};
  constexpr int64_t kPanel = Vectors * kWidth;
  constexpr int64_t kLineBytes = 64;
  const Strips strips(product.pixels, kByHeight.size());
  Chunk chunk;
  chunk.is_contiguous = product.is_contiguous;
  chunk.last = product.channels.size() - (Vectors - 1) * kWidth;
  for (int64_t v = 0; v < Vectors; ++v) {
    const int64_t first = product.channels.first + v * kWidth;
    chunk.finish[v] = {product.finish, first, product.channels.end - first};
  }
  chunk.ahead_step = std::min<int64_t>(kLineBytes, kPanel * sizeof(float) / strips.count + 1);

  const int64_t depth = std::ssize(product.offsets);
  const int64_t chunks = Depthwise ? 1 : (depth * kPanel + kChunkFloats - 1) / kChunkFloats;
  const int64_t size = chunks == 1 ? depth : (depth + chunks - 1) / chunks;
  for (int64_t first = 0; first < depth; first += size) {
    const int64_t end = std::min(first + size, depth);
    chunk.offsets = product.offsets.subspan(first, end - first);
    chunk.weights = product.weights + first * kPanel;
    chunk.is_first = first == 0;
    chunk.is_last = end == depth;
    chunk.ahead = reinterpret_cast<uintptr_t>(product.weights + end * kPanel);
    if (strips.taller > 0) kByHeight[strips.height](product, chunk, 0, strips.taller);
    kByHeight[strips.height - 1](product, chunk, strips.taller * (strips.height + 1),
                                 strips.count - strips.taller);
  }
}

template <bool Depthwise, int64_t Vectors = kMostVectors>
void multiply(const Product& product) {
  if constexpr (Vectors > 1) {
    if (product.channels.size() <= (Vectors - 1) * kWidth) {
      return multiply<Depthwise, Vectors - 1>(product);
    }
  }
  multiply_panel<Depthwise, Vectors>(product,
                                     std::make_integer_sequence<int64_t, most_height(Vectors)>());
}

void list_pixels(const Image& image, float** to) {
  constexpr hn::ScalableTag<int64_t> kAddresses;
  constexpr int64_t kLanes = hn::MaxLanes(kAddresses);
  const int64_t columns = image.shape[kColumn];
  const int64_t step = image.strides[kColumn] * int64_t{sizeof(float)};
  int64_t distances[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) distances[i] = i * step;
  for (int64_t n = 0; n < image.shape[kBatch]; ++n) {
    for (int64_t row = 0; row < image.shape[kRow]; ++row, to += columns) {
      auto next = hn::LoadU(kAddresses, distances) +
                  hn::Set(kAddresses, reinterpret_cast<int64_t>(image.at(n, row)));
      for (int64_t column = 0; column < columns;
           column += kLanes, next += hn::Set(kAddresses, kLanes * step)) {
        hn::StoreU(next, kAddresses, reinterpret_cast<int64_t*>(to + column));
      }
    }
  }
}

constexpr ProductKernels kKernels{kWidth, kPanelVectors, list_pixels, multiply<false>,
                                  multiply<true>};

}  // namespace
}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::texture::host {

const ProductKernels& product_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::texture::host
#endif
