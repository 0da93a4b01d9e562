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
static const int64_t kChunkFloats = getenv("CHUNK") ? atoi(getenv("CHUNK")) : 16384;
static const int64_t kPf = getenv("PF") ? atoi(getenv("PF")) : 1;

// Each pixel of a strip also needs a general register.
constexpr int64_t most_height(int64_t vectors) {
  return std::min<int64_t>(kRegisters * 3 / 4 / vectors, 8);
}

struct Chunk {
  std::span<const int32_t> offsets;
  const float* weights;
  bool is_first, is_last;
  uintptr_t ahead;
  uintptr_t ahead_step;
  VectorFinish finish[kMostVectors];
};

template <int64_t Height, int64_t Vectors, bool Adds>
HWY_INLINE void finish_strip(const Product& product, const Chunk& chunk, int64_t pixel,
                             const Floats (&sums)[Height][Vectors]) {
  const int64_t first = product.channels.first;
  const int64_t last_count = product.channels.size() - (Vectors - 1) * kWidth;
  const float least = product.finish.least;
  const float most = product.finish.most;
  float* const* outputs = product.outputs + pixel;
  const float* const* addends = Adds ? product.addends + pixel : nullptr;
  TORCH_ACCEL_UNROLLED(i, Height) {
    float* to = outputs[i] + first;
    const float* addend = Adds ? addends[i] + first : nullptr;
    TORCH_ACCEL_UNROLLED(v, Vectors) {
      const int64_t count = v == Vectors - 1 ? last_count : kWidth;
      Floats result = chunk.finish[v](sums[i][v]);
      if constexpr (Adds) result += load_first(addend + v * kWidth, count);
      store_first(to + v * kWidth, clamped(result, least, most), count);
    }
  }
}

template <bool Depthwise, int64_t Height, int64_t Vectors>
void multiply_strips(const Product& product, Chunk& chunk, int64_t pixel, int64_t strips) {
  constexpr int64_t kPanel = Vectors * kWidth;
  for (; strips > 0; --strips, pixel += Height) {
    const float* corners[Height];
    Floats sums[Height][Vectors];
    float* kept = product.sums + pixel * kPanel;
    TORCH_ACCEL_UNROLLED(i, Height) {
      corners[i] = product.corners[pixel + i] + product.first_input;
      TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = splat(0.0F);
    }
    if (!Depthwise && !chunk.is_first) {
      TORCH_ACCEL_UNROLLED(i, Height) {
        TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = load(kept + i * kPanel + v * kWidth);
      }
    }
    if (kPf && chunk.is_last) {
      TORCH_ACCEL_UNROLLED(i, Height) {
        const float* to =
            (product.addends != nullptr ? product.addends[pixel + i] : product.outputs[pixel + i]) +
            product.channels.first;
        TORCH_ACCEL_UNROLLED(v, (kPanel + 15) / 16)
        fetch_ahead(reinterpret_cast<uintptr_t>(to + 16 * v));
      }
    }

    const float* weights = chunk.weights;
    uintptr_t ahead = chunk.ahead;
    const uintptr_t ahead_step = chunk.ahead_step;
    const int32_t* offset = chunk.offsets.data();
    const int32_t* end = offset + chunk.offsets.size();
    do {
      const int64_t k = *offset;
      Floats row[Vectors];
      TORCH_ACCEL_UNROLLED(v, Vectors) row[v] = load(weights + v * kWidth);
      weights += kPanel;
      if constexpr (!Depthwise) fetch_ahead(ahead += ahead_step);
      TORCH_ACCEL_UNROLLED(i, Height) {
        TORCH_ACCEL_UNROLLED(v, Vectors) {
          const Floats input = Depthwise ? load(corners[i] + k + v * kWidth) : splat(corners[i][k]);
          sums[i][v] = hn::MulAdd(input, row[v], sums[i][v]);
        }
      }
    } while (++offset != end);
    chunk.ahead = ahead;

    if (!Depthwise && !chunk.is_last) {
      TORCH_ACCEL_UNROLLED(i, Height) {
        TORCH_ACCEL_UNROLLED(v, Vectors) store(kept + i * kPanel + v * kWidth, sums[i][v]);
      }
    } else if (product.addends != nullptr) {
      finish_strip<Height, Vectors, true>(product, chunk, pixel, sums);
    } else {
      finish_strip<Height, Vectors, false>(product, chunk, pixel, sums);
    }
  }
}

template <bool Depthwise, int64_t Vectors, int64_t... Less>
void multiply_panel(const Product& product, std::integer_sequence<int64_t, Less...> /*heights*/) {
  static constexpr std::array kByHeight{multiply_strips<Depthwise, Less + 1, Vectors>...};
  constexpr int64_t kPanel = Vectors * kWidth;
  constexpr int64_t kLineBytes = 64;
  const Strips strips(product.pixels, kByHeight.size());
  Chunk chunk;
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
  // A depthwise conv gains nothing from more sums than hide a multiply's latency.
  constexpr int64_t kHeight =
      Depthwise ? std::min(most_height(Vectors), 12 / Vectors) : most_height(Vectors);
  multiply_panel<Depthwise, Vectors>(product, std::make_integer_sequence<int64_t, kHeight>());
}

constexpr ProductKernels kKernels{kWidth, kPanelVectors, multiply<false>, multiply<true>};

}  // namespace
}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::texture::host {

const ProductKernels& product_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::texture::host
#endif
