// A 1x1 conv and the depthwise conv after it, for the CPU family. The wide value between them
// exists only in private memory, a block of channels at a time. Tiles compute their overlap twice.
//
// Build options: EXPANDED_PIXELS, the most that the windows of a tile may span.

// The part of `range`, whose step is 1, that lies within the extent.
INLINE Range clipped(const Range range, int extent) {
  const int first = max(range.first, 0);
  return (Range){first, max(min(range.first + range.count, extent) - first, 0), 1};
}

// `filter` is the depthwise one, [block][window row][window column][BLOCK]. The 1x1 conv has
// `wide_filter`, [block][input][BLOCK], and an epilogue without an operand.
KERNEL void staged_expansion(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                             __global const Stored* filter, const ConvTile size,
                             const Epilogue wide_epilogue, __global const float* wide_terms,
                             __global const Stored* wide_filter) {
  const Tile tile = own_tile(y, conv, size);
  const Channels own = own_channels(y, tile, size);
  if (own.blocks == 0) return;
  const Range rows = clipped(tile.rows.inputs, x.height);
  const Range columns = clipped(tile.columns.inputs, x.width);
  const int inner_pixels = rows.count * columns.count;

  PRIVATE_FLOATS(narrow, PATCH_FLOATS + LANES);
  PRIVATE_FLOATS(products, (EXPANDED_PIXELS + SHORT_STRIP) * BLOCK);
  PRIVATE_FLOATS(wide, EXPANDED_PIXELS * BLOCK);  // With the padding.
  PRIVATE_FLOATS(sums, SUM_FLOATS);
  int narrow_origins[EXPANDED_PIXELS + SHORT_STRIP];
  int origins[TILE_PIXELS + SHORT_STRIP];

  stage(PASS(x), tile.n, rows, columns, 0, x.channels, x.channels, narrow);
  for (int p = 0; p < inner_pixels + SHORT_STRIP; ++p) {
    narrow_origins[p] = p < inner_pixels ? p * x.channels : 0;
  }
  find_origins(tile, BLOCK, origins);
  const int wide_row = tile.columns.inputs.count * BLOCK;
  if (inner_pixels * BLOCK < tile.rows.inputs.count * wide_row) {
    for (int k = 0; k < tile.rows.inputs.count * wide_row; k += LANES) AT(wide + k) = 0.0f;
  }
  float* inner = wide + (rows.first - tile.rows.inputs.first) * wide_row +
                 (columns.first - tile.columns.inputs.first) * BLOCK;

  const Walk walk = {1, 0, 1, 0, x.channels};
  const size_t panel_size = x.channels * BLOCK;
  for (int block = 0; block < own.blocks; ++block) {
    __global const Stored* weights = wide_filter + (own.first_block + block) * panel_size;
    const Panel panel = {weights, weights + panel_size};
    multiply(inner_pixels, narrow, narrow_origins, walk, panel, false, products, BLOCK);

    const int slice = own.first_slice + block * BLOCK_SLICES;
    const Terms low = terms_of(wide_epilogue, wide_terms, slice);
    const Terms high = terms_of(wide_epilogue, wide_terms, slice + LANE_SLICES);
    const float* from = products;
    for (int i = 0; i < rows.count; ++i) {
      float* to = inner + i * wide_row;
#pragma unroll 1
      for (int j = 0; j < columns.count; ++j, from += BLOCK, to += BLOCK) {
        AT(to) = activated(wide_epilogue, AT(from) * low.scale + low.shift, low.slope);
        AT(to + LANES) =
            activated(wide_epilogue, AT(from + LANES) * high.scale + high.shift, high.slope);
      }
    }

    for (int first = 0; first < tile.pixels; first += SHORT_STRIP) {
      weigh_strip(wide, BLOCK, origins + first, tile, conv,
                  filter + (own.first_block + block) * block_weights(conv),
                  sums + (first * own.blocks + block) * BLOCK, own.blocks * BLOCK);
    }
  }
  flush(PASS(y), PASS_EPILOGUE, tile.n, tile.rows.outputs, tile.columns.outputs, own.first_slice,
        own.end_slice, own.blocks * BLOCK, sums);
}
