// Depthwise convs of the CPU family.

// One block of channels, for a strip of pixels. `row_step` and `column_step` are between taps.
INLINE void weigh_strip(const float* patch, const int* origins, const Convolution conv,
                        int row_step, int column_step, __global const Stored* weights, float* sums,
                        size_t pitch) {
  const int height = SHORT_STRIP;
  const float* windows[STRIP];
  Lanes low[STRIP], high[STRIP];
  EACH_OF_STRIP(p) {
    windows[p] = patch + origins[p];
    low[p] = high[p] = 0.0f;
  }
  int i = 0;
  do {
    size_t k = i * row_step;
    int j = conv.across.size;
#pragma unroll 1
    do {
      const Lanes low_weights = LOAD(weights);
      const Lanes high_weights = LOAD(weights + LANES);
      EACH_OF_STRIP(p) {
        low[p] += AT(windows[p] + k) * low_weights;
        high[p] += AT(windows[p] + k + LANES) * high_weights;
      }
      weights += BLOCK;
      k += column_step;
    } while (--j > 0);
  } while (++i < conv.down.size);
  EACH_OF_STRIP(p) {
    AT(sums + p * pitch) = low[p];
    AT(sums + p * pitch + LANES) = high[p];
  }
}

// `filter` is [block][window row][window column][BLOCK].
KERNEL void staged_depthwise(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                             __global const Stored* filter, const ConvTile size) {
  const Tile tile = own_tile(y, conv, size);
  const int first_block = tile.channel_part * size.blocks;
  const int first_slice = first_block * BLOCK_SLICES;
  if (first_slice >= y.slices) return;
  const int end_slice = min(first_slice + size.blocks * BLOCK_SLICES, y.slices);
  const int blocks = ceil_div(end_slice - first_slice, BLOCK_SLICES);
  const int pitch = blocks * BLOCK;
  const int pixels = tile.rows.outputs.count * tile.columns.outputs.count;

  PRIVATE_FLOATS(patch, PATCH_FLOATS + LANES);
  PRIVATE_FLOATS(sums, SUM_FLOATS);
  int origins[TILE_PIXELS + SHORT_STRIP];

  stage(PASS(x), tile.n, tile.rows.inputs, tile.columns.inputs, first_slice,
        4 * (end_slice - first_slice), pitch, patch);
  find_origins(tile, pitch, origins);
  for (int first = 0; first < pixels; first += SHORT_STRIP) {
    for (int block = 0; block < blocks; ++block) {
      weigh_strip(
          patch + block * BLOCK, origins + first, conv,
          conv.down.dilation * tile.columns.inputs.count * pitch, conv.across.dilation * pitch,
          filter + (size_t)(first_block + block) * conv.down.size * conv.across.size * BLOCK,
          sums + first * pitch + block * BLOCK, pitch);
    }
  }
  flush(PASS(y), PASS_EPILOGUE, tile.n, tile.rows.outputs, tile.columns.outputs, first_slice,
        end_slice, pitch, sums);
}
