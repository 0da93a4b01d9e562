// Depthwise convs of the CPU family.

// `filter` is [block][window row][window column][BLOCK].
KERNEL void staged_depthwise(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                             __global const Stored* filter, const ConvTile size) {
  const Tile tile = own_tile(y, conv, size);
  const Channels own = own_channels(y, tile, size);
  if (own.blocks == 0) return;
  const int pitch = own.blocks * BLOCK;

  PRIVATE_FLOATS(patch, PATCH_FLOATS + LANES);
  PRIVATE_FLOATS(sums, SUM_FLOATS);
  int origins[TILE_PIXELS + SHORT_STRIP];

  stage(PASS(x), tile.n, tile.rows.inputs, tile.columns.inputs, own.first_slice,
        4 * (own.end_slice - own.first_slice), pitch, patch);
  find_origins(tile, pitch, origins);
  for (int first = 0; first < tile.pixels; first += SHORT_STRIP) {
    for (int block = 0; block < own.blocks; ++block) {
      weigh_strip(patch + block * BLOCK, pitch, origins + first, tile, conv,
                  filter + (own.first_block + block) * block_weights(conv),
                  sums + first * pitch + block * BLOCK, pitch);
    }
  }
  flush(PASS(y), PASS_EPILOGUE, tile.n, tile.rows.outputs, tile.columns.outputs, own.first_slice,
        own.end_slice, pitch, sums);
}
