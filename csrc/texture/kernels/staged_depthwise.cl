// Depthwise convs of the CPU family.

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
      weigh_strip(patch + block * BLOCK, pitch, origins + first, tile, conv,
                  filter + (first_block + block) * block_weights(conv),
                  sums + first * pitch + block * BLOCK, pitch);
    }
  }
  flush(PASS(y), PASS_EPILOGUE, tile.n, tile.rows.outputs, tile.columns.outputs, first_slice,
        end_slice, pitch, sums);
}
