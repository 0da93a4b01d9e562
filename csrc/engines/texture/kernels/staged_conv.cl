// Dense and grouped convs of the CPU family.

// `filter` is [group][block][chunk][window row][window column][channel of the chunk][BLOCK].
KERNEL void staged_conv(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                        __global const Stored* filter, const ConvTile size) {
  const Tile tile = own_tile(y, conv, size);
  const int inputs = x.channels / conv.groups;
  const int group_slices = y.slices / conv.groups;
  const int group_blocks = ceil_div(group_slices, BLOCK_SLICES);
  const int parts = ceil_div(group_blocks, size.blocks);
  const int group = tile.channel_part / parts;
  if (group >= conv.groups) return;
  const int first_block = tile.channel_part % parts * size.blocks;
  const int blocks = min(size.blocks, group_blocks - first_block);
  const size_t channel_weights = block_weights(conv);
  filter += (size_t)(group * group_blocks + first_block) * inputs * channel_weights;

  PRIVATE_FLOATS(patch, PATCH_FLOATS + LANES);
  PRIVATE_FLOATS(sums, SUM_FLOATS);  // [pixel][block][BLOCK]
  int origins[TILE_PIXELS + SHORT_STRIP];

  for (int first = 0; first < inputs; first += size.chunk) {
    const int channels = min(size.chunk, inputs - first);
    stage(PASS(x), tile.n, tile.rows.inputs, tile.columns.inputs, (group * inputs + first) / 4,
          channels, channels, patch);
    find_origins(tile, channels, origins);
    const bool gapless = conv.across.dilation == 1;
    const Walk walk = {conv.down.size, conv.down.dilation * tile.columns.inputs.count * channels,
                       gapless ? 1 : conv.across.size, conv.across.dilation * channels,
                       gapless ? conv.across.size * channels : channels};
    for (int block = 0; block < blocks; ++block) {
      const int next = block + 1 < blocks            ? (block + 1) * inputs + first
                       : first + size.chunk < inputs ? first + size.chunk
                                                     : 0;
      const Panel panel = {filter + (block * inputs + first) * channel_weights,
                           filter + next * channel_weights};
      multiply(tile.pixels, patch, origins, walk, panel, first > 0, sums + block * BLOCK,
               blocks * BLOCK);
    }
  }

  const int first_slice = group * group_slices + first_block * BLOCK_SLICES;
  flush(PASS(y), PASS_EPILOGUE, tile.n, tile.rows.outputs, tile.columns.outputs, first_slice,
        min(first_slice + blocks * BLOCK_SLICES, (group + 1) * group_slices), blocks * BLOCK, sums);
}
