// 3x3 convs of the CPU family with fewer multiplies. A tile of SIDE x SIDE outputs takes one
// product per point of its transformed inputs. A work item transforms some tiles, and then
// multiplies and transforms back, a bundle of output channels at a time.
//
// The transforms mix a tile's inputs, so each output gets rounding errors from all of them. Where
// that could be much more than the error of its own window, the tile is multiplied directly.
//
// Build options: SIDE (2 or 4), SPECTRUM_FLOATS, WINOGRAD_TILES and BUNDLE; NEAR and FAR, the
// points of the polynomials besides zero and infinity. weights.cpp has the filter's transform.

#define INPUT_SIDE (SIDE + 2)
#define POINTS (INPUT_SIDE * INPUT_SIDE)
#define BUNDLE_BLOCKS (BUNDLE / BLOCK)

#if SIDE == 2
INLINE void transform(const Lanes* d, Lanes* v) {
  v[0] = d[2] - d[0];
  v[1] = d[2] + d[1];
  v[2] = d[2] - d[1];
  v[3] = d[3] - d[1];
}

INLINE void transform_back(const Lanes* m, Lanes* y) {
  y[0] = m[0] + m[1] + m[2];
  y[1] = m[1] - m[2] + m[3];
}
#else
INLINE void transform(const Lanes* d, Lanes* v) {
  const float near2 = NEAR * NEAR, far2 = FAR * FAR;
  const Lanes near_even = d[4] - far2 * d[2], near_odd = d[3] - far2 * d[1];
  const Lanes far_even = d[4] - near2 * d[2], far_odd = d[3] - near2 * d[1];
  v[0] = near2 * far2 * d[0] + (d[4] - (near2 + far2) * d[2]);
  v[1] = near_even + NEAR * near_odd;
  v[2] = near_even - NEAR * near_odd;
  v[3] = far_even + FAR * far_odd;
  v[4] = far_even - FAR * far_odd;
  v[5] = near2 * far2 * d[1] + (d[5] - (near2 + far2) * d[3]);
}

INLINE void transform_back(const Lanes* m, Lanes* y) {
  const Lanes near_even = m[1] + m[2], near_odd = m[1] - m[2];
  const Lanes far_even = m[3] + m[4], far_odd = m[3] - m[4];
  y[0] = m[0] + near_even + far_even;
  y[1] = NEAR * near_odd + FAR * far_odd;
  y[2] = NEAR * NEAR * near_even + FAR * FAR * far_even;
  y[3] = NEAR * NEAR * NEAR * near_odd + (FAR * FAR * FAR * far_odd + m[5]);
}
#endif

// The bits of magnitudes. As ints they have the same order, with NaN above infinity.
typedef PASTE(int, LANES) Levels;
#define AS_LEVELS PASTE(as_int, LANES)
#define AS_LANES PASTE(as_float, LANES)
#define LEVEL_OF_DOUBLING (1 << 23)
// How many doublings an input may lie above the middle of a window in its tile.
#define MOST_CONTRAST (3 * LEVEL_OF_DOUBLING)
// From 2^64 on, the transforms could overflow where a direct sum does not.
#define HUGE_LEVEL ((127 + 64) * LEVEL_OF_DOUBLING)

INLINE Levels level_of(const Lanes x) { return AS_LEVELS(x) & INT_MAX; }
INLINE Levels higher(const Levels a, const Levels b) { return a > b ? a : b; }

INLINE int highest(const Levels levels) {
#if LANES == 16
  const int8 eight = max(levels.lo, levels.hi);
#else
  const int8 eight = levels;
#endif
  const int4 four = max(eight.lo, eight.hi);
  const int2 two = max(four.lo, four.hi);
  return max(two.x, two.y);
}

// A tile's largest input, and that of the pixels under its four corner outputs. The window of each
// output holds one of those pixels.
typedef struct {
  Levels peak, corners[4];
} Contrast;

INLINE bool is_even(const Contrast* contrast) {
  const int peak = highest(contrast->peak);
  int least = peak;
  UNROLLED(i, 4) least = min(least, highest(contrast->corners[i]));
  return peak < HUGE_LEVEL && (peak == 0 || (least > 0 && peak - least <= MOST_CONTRAST));
}

// A spare lane has a gain of zero, and may hold NaN.
INLINE Levels weighed(const Lanes x, const Lanes gains) {
  return level_of(x * gains) & (gains > 0.0f);
}

// `patch` is [row][column][BUNDLE], and is overwritten. Returns its largest magnitudes.
INLINE Lanes transform_tile(float* patch, float* spectrum, size_t point_pitch) {
  Lanes in[INPUT_SIDE], out[INPUT_SIDE];
  Levels peak = 0;
  UNROLLED(j, INPUT_SIDE) {
    UNROLLED(i, INPUT_SIDE) {
      in[i] = AT(patch + (i * INPUT_SIDE + j) * BUNDLE);
      peak = higher(peak, level_of(in[i]));
    }
    transform(in, out);
    UNROLLED(i, INPUT_SIDE) AT(patch + (i * INPUT_SIDE + j) * BUNDLE) = out[i];
  }
#pragma unroll 1
  for (int i = 0; i < INPUT_SIDE; ++i) {
    UNROLLED(j, INPUT_SIDE) in[j] = AT(patch + (i * INPUT_SIDE + j) * BUNDLE);
    transform(in, out);
    UNROLLED(j, INPUT_SIDE) AT(spectrum + (i * INPUT_SIDE + j) * point_pitch) = out[j];
  }
  return AS_LANES(peak);
}

// `sums` are [row][column][BUNDLE], with `columns` pixels in a row.
INLINE void transform_tile_back(const float* products, size_t point_pitch, int columns,
                                float* sums) {
  Lanes in[INPUT_SIDE], out[SIDE], halfway[INPUT_SIDE][SIDE];
#pragma unroll 1
  for (int i = 0; i < INPUT_SIDE; ++i) {
    UNROLLED(j, INPUT_SIDE) in[j] = AT(products + (i * INPUT_SIDE + j) * point_pitch);
    transform_back(in, halfway[i]);
  }
#pragma unroll 1
  for (int j = 0; j < columns; ++j) {
    UNROLLED(i, INPUT_SIDE) in[i] = halfway[i][j];
    transform_back(in, out);
    UNROLLED(i, SIDE) AT(sums + (i * columns + j) * BUNDLE) = out[i];
  }
}

INLINE Corner corner_of(const Texels y, int tile) {
  const int across = ceil_div(y.width, SIDE), down = ceil_div(y.height, SIDE);
  const Corner corner = {tile / across / down, tile / across % down * SIDE, tile % across * SIDE};
  return corner;
}

// One block of `sums`, which are as above, from inputs that lie as a spectrum does.
static void multiply_directly(const float* inputs, int point_pitch, int channels, int rows,
                              int columns, __global const Stored* weights, float* sums) {
  const Walk walk = {3, INPUT_SIDE * point_pitch, 3, point_pitch, channels};
#pragma unroll 1
  for (int first = 0; first < rows * columns; first += SHORT_STRIP) {
    int origins[SHORT_STRIP];
    UNROLLED(p, SHORT_STRIP) {
      const int pixel = min(first + p, rows * columns - 1);
      origins[p] = (pixel / columns * INPUT_SIDE + pixel % columns) * point_pitch;
    }
    multiply_strip(SHORT_STRIP, inputs, origins, walk, weights, weights, 0, false,
                   sums + first * BUNDLE, BUNDLE);
  }
}

// `filter` has three parts: its transform as [bundle][point][block of the bundle][input][BLOCK],
// its taps as [block][tap][input][BLOCK], and the gains of input_gains.h.
KERNEL void winograd(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                     __global const Stored* filter, const ConvTile size) {
  const int all_tiles = y.batch * ceil_div(y.height, SIDE) * ceil_div(y.width, SIDE);
  const int parts = ceil_div(all_tiles, size.columns);
  const int first_tile = (int)get_global_id(0) % parts * size.columns;
  const int tiles = min(size.columns, all_tiles - first_tile);
  const int first_block = (int)get_global_id(0) / parts * size.blocks;
  const int end_block = min(first_block + size.blocks, ceil_div(y.slices, BLOCK_SLICES));
  if (first_block >= end_block) return;

  // One more block per point, or all points would compete for the same sets of the cache.
  const int tile_pitch = ceil_div(x.channels, LANES) * LANES;
  const int spectrum_pitch = tiles * tile_pitch + BLOCK;
  const int product_pitch = (tiles + 2) * BUNDLE + BLOCK;
  PRIVATE_FLOATS(spectra, SPECTRUM_FLOATS);  // [point][tile][input]
  PRIVATE_FLOATS(products, POINTS * ((WINOGRAD_TILES + 2) * BUNDLE + BLOCK));
  PRIVATE_FLOATS(patch, POINTS * BUNDLE);
  int origins[WINOGRAD_TILES + SHORT_STRIP] = {0};
  bool is_direct[WINOGRAD_TILES];
  bool has_spectra = false;

  const size_t panel_size = x.channels * BLOCK;
  const size_t all_panels = ceil_div(y.slices, BLOCK_SLICES) * panel_size;
  __global const Stored* taps = filter + POINTS * all_panels;
  __global const Stored* gains = taps + 9 * all_panels;
  __global const Stored* least_gains = gains + ceil_div(x.channels, BLOCK) * BLOCK;
  const bool is_all_direct = LOAD(gains).s0 == 0.0f;

  for (int tile = 0; tile < tiles; ++tile) {
    origins[tile] = tile * tile_pitch;
    const Corner corner = corner_of(y, first_tile + tile);
    const Range rows = {corner.row - conv.down.pad, INPUT_SIDE, 1};
    const Range columns = {corner.column - conv.across.pad, INPUT_SIDE, 1};
    const int last_row = min(SIDE, y.height - corner.row);
    const int last_column = min(SIDE, y.width - corner.column);
    // An uneven tile is staged a second time.
    for (bool copies = is_all_direct;; copies = true) {
      Contrast contrast = {0};
      for (int first = 0; first < x.channels; first += BUNDLE) {
        const int channels = min(BUNDLE, x.channels - first);
        stage(PASS(x), corner.n, rows, columns, first / 4, channels, BUNDLE, patch);
#pragma unroll 1
        for (int k = 0; k < channels; k += LANES) {
          float* spectrum = spectra + origins[tile] + first + k;
          if (copies) {
#pragma unroll 1
            for (int p = 0; p < POINTS; ++p)
              PUT(spectrum + p * spectrum_pitch, AT(patch + p * BUNDLE + k));
            continue;
          }
          const Lanes least = LOAD(least_gains + first + k);
          UNROLLED(i, 4) {
            const int pixel = (i / 2 ? last_row : 1) * INPUT_SIDE + (i % 2 ? last_column : 1);
            contrast.corners[i] =
                higher(contrast.corners[i], weighed(AT(patch + pixel * BUNDLE + k), least));
          }
          const Lanes peak = transform_tile(patch + k, spectrum, spectrum_pitch);
          contrast.peak = higher(contrast.peak, weighed(peak, LOAD(gains + first + k)));
        }
      }
      is_direct[tile] = copies;
      if (copies || is_even(&contrast)) break;
    }
    has_spectra |= !is_direct[tile];
  }

  const Walk walk = {1, 0, 1, 0, x.channels};
  filter += (size_t)first_block * POINTS * panel_size;
  for (int bundle = first_block; bundle < end_block; bundle += BUNDLE_BLOCKS) {
    const int blocks = min(BUNDLE_BLOCKS, end_block - bundle);
    for (int point = 0; has_spectra && point < POINTS; ++point) {
      for (int block = 0; block < blocks; ++block, filter += panel_size) {
        const Panel panel = {filter, filter + panel_size};
        multiply(tiles, spectra + point * spectrum_pitch, origins, walk, panel, false,
                 products + point * product_pitch + block * BLOCK, BUNDLE);
      }
    }
    for (int tile = 0; tile < tiles; ++tile) {
      const Corner corner = corner_of(y, first_tile + tile);
      const Range rows = {corner.row, min(SIDE, y.height - corner.row), 1};
      const Range columns = {corner.column, min(SIDE, y.width - corner.column), 1};
      if (is_direct[tile]) {
        for (int block = 0; block < blocks; ++block) {
          multiply_directly(spectra + origins[tile], spectrum_pitch, x.channels, rows.count,
                            columns.count, taps + (bundle + block) * 9 * panel_size,
                            patch + block * BLOCK);
        }
      } else {
#pragma unroll 1
        for (int k = 0; k < blocks * BLOCK; k += LANES) {
          transform_tile_back(products + tile * BUNDLE + k, product_pitch, columns.count,
                              patch + k);
        }
      }
      flush(PASS(y), PASS_EPILOGUE, corner.n, rows, columns, bundle * BLOCK_SLICES,
            min((bundle + blocks) * BLOCK_SLICES, y.slices), BUNDLE, patch);
    }
  }
}
