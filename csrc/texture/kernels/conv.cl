// Staged convolution. A work item copies the input patch of its tile into private memory, reading
// each texel once, and then multiplies in registers: STRIP pixels by two vectors of LANES output
// channels (a block) at a time.
//
// Build options: LANES, STRIP, TILE_PIXELS, TILE_SUMS and PATCH_FLOATS; see Blocking.

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)
typedef PASTE(float, LANES) Lanes;
#define BLOCK_SLICES (2 * LANES / 4)

// One axis of a tile and of its patch.
typedef struct {
  int first_output, outputs;
  int first_input, inputs;
  int input_step;  // Between staged positions: a window of size 1 stages only what it reads.
  int stride;      // Between windows, in staged positions.
} Span;

INLINE Span span(const Slide slide, int tile, int tile_size, int extent) {
  Span result;
  result.first_output = tile * tile_size;
  result.outputs = min(tile_size, extent - result.first_output);
  result.first_input = result.first_output * slide.stride - slide.pad;
  result.input_step = slide.size == 1 ? slide.stride : 1;
  result.stride = slide.size == 1 ? 1 : slide.stride;
  result.inputs = (result.outputs - 1) * result.stride + (slide.size - 1) * slide.dilation + 1;
  return result;
}

// Fills `patch` as [row][column][channel], with zeros for padding. Spare lanes of the last slice
// land on the next pixel, so that slice goes first and the real channels overwrite them.
INLINE void stage(SOURCE(x), int n, int first_channel, int channels, const Span rows,
                  const Span columns, float* patch) {
  for (int slice = (channels - 1) / 4; slice >= 0; --slice) {
    float* to = patch + 4 * slice;
    for (int i = 0; i < rows.inputs; ++i) {
      const int row = rows.first_input + i * rows.input_step;
      const bool row_inside = row >= 0 && row < x.height;
      for (int j = 0; j < columns.inputs; ++j, to += channels) {
        const int column = columns.first_input + j * columns.input_step;
        float4 texel = 0.0f;
        if (row_inside && column >= 0 && column < x.width) {
          const int2 at = texel_at(x, n, first_channel / 4 + slice, row, column);
          texel = READ(x, at);
        }
        vstore4(texel, 0, to);
      }
    }
  }
}

// A window in a patch, as rows of runs of neighbouring floats.
typedef struct {
  int rows, row_step;
  int runs, run_step;
  int length;
} Walk;

INLINE void multiply_strip(const float* patch, const int* origins, const Walk walk,
                           __global const Lanes* filter, Lanes* sums) {
  const float* windows[STRIP];
  Lanes low[STRIP], high[STRIP];
#pragma unroll
  for (int p = 0; p < STRIP; ++p) {
    windows[p] = patch + origins[p];
    low[p] = sums[2 * p];
    high[p] = sums[2 * p + 1];
  }
  for (int row = 0; row < walk.rows; ++row) {
    for (int run = 0; run < walk.runs; ++run) {
      const size_t first = row * walk.row_step + run * walk.run_step;
      for (size_t k = first; k < first + walk.length; ++k, filter += 2) {
        const Lanes low_weights = filter[0];
        const Lanes high_weights = filter[1];
#pragma unroll
        for (int p = 0; p < STRIP; ++p) {
          const Lanes input = windows[p][k];
          low[p] += input * low_weights;
          high[p] += input * high_weights;
        }
      }
    }
  }
#pragma unroll
  for (int p = 0; p < STRIP; ++p) {
    sums[2 * p] = low[p];
    sums[2 * p + 1] = high[p];
  }
}

// `filter` is [block][chunk][window row][window column][channel of the chunk][2 * LANES].
__kernel void conv2d(SOURCE(x), DESTINATION(y), EPILOGUE, __global const Lanes* filter,
                     const Slide down, const Slide across, const ConvTile tile) {
  const int all_blocks = ceil_div(y.slices, BLOCK_SLICES);
  const int tiles_across = ceil_div(y.width, tile.columns);
  const int tiles_down = ceil_div(y.height, tile.rows);
  // Neighbouring work items share their weights.
  int item = (int)get_global_id(0);
  const Span columns = span(across, item % tiles_across, tile.columns, y.width);
  item /= tiles_across;
  const Span rows = span(down, item % tiles_down, tile.rows, y.height);
  item /= tiles_down;
  const int n = item % y.batch;
  const int first_block = item / y.batch * tile.blocks;
  const int blocks = min(tile.blocks, all_blocks - first_block);
  if (blocks <= 0) return;

  // The pixels are taken in strips; the last strip repeats pixel 0 to fill up.
  const int pixels = rows.outputs * columns.outputs;
  const int padded_pixels = ceil_div(pixels, STRIP) * STRIP;
  const int taps = down.size * across.size;

  union {
    Lanes lanes[2 * TILE_SUMS];  // [block][pixel][2]
    float4 texels[BLOCK_SLICES * TILE_SUMS];
  } sums;
  float patch[PATCH_FLOATS + 4];
  int origins[TILE_PIXELS];
  for (int i = 0; i < 2 * blocks * padded_pixels; ++i) sums.lanes[i] = 0.0f;

  for (int first_channel = 0; first_channel < x.channels; first_channel += tile.chunk) {
    const int channels = min(tile.chunk, x.channels - first_channel);
    stage(PASS(x), n, first_channel, channels, rows, columns, patch);

    const int row_floats = columns.inputs * channels;
    int pixel = 0;
    for (int i = 0; i < rows.outputs; ++i) {
      for (int j = 0; j < columns.outputs; ++j) {
        origins[pixel++] = i * rows.stride * row_floats + j * columns.stride * channels;
      }
    }
    while (pixel < padded_pixels) origins[pixel++] = 0;

    const bool gapless = across.dilation == 1;
    const Walk walk = {down.size, down.dilation * row_floats, gapless ? 1 : across.size,
                       across.dilation * channels, gapless ? across.size * channels : channels};
    for (int block = 0; block < blocks; ++block) {
      __global const Lanes* weights =
          filter + 2 * taps * ((first_block + block) * x.channels + first_channel);
      for (int first = 0; first < pixels; first += STRIP) {
        multiply_strip(patch, origins + first, walk, weights,
                       sums.lanes + 2 * (block * padded_pixels + first));
      }
    }
  }

  const int slices = min(blocks * BLOCK_SLICES, y.slices - first_block * BLOCK_SLICES);
  for (int own = 0; own < slices; ++own) {
    const int slice = first_block * BLOCK_SLICES + own;
    int index = own / BLOCK_SLICES * padded_pixels * BLOCK_SLICES + own % BLOCK_SLICES;
    for (int row = rows.first_output; row < rows.first_output + rows.outputs; ++row) {
      for (int j = 0; j < columns.outputs; ++j, index += BLOCK_SLICES) {
        const int column = columns.first_output + j;
        const float4 texel =
            apply_epilogue(PASS_EPILOGUE, sums.texels[index], n, slice, row, column);
        const int2 at = texel_at(y, n, slice, row, column);
        WRITE(y, at, texel);
      }
    }
  }
}
