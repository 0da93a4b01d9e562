// Dense and grouped convs of the GPU family. One input texel and four weight texels give four
// vector multiply-adds into one output texel.

// The filter's axes are [slice of outputs][window row][window column][input of the group], with the
// inputs padded to whole slices.
KERNEL void blocked_conv(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                         SOURCE(filter)) {
  const Corner corner = own_corner(y);
  const int output_slices = y.slices / conv.groups;
  const int input_slices = x.slices / conv.groups;
  const int blocks_deep = ceil_div(output_slices, BLOCK_SLICES);
  const int group = (int)get_global_id(2) / blocks_deep;
  if (corner.n >= y.batch || corner.column >= y.width || group >= conv.groups) return;
  const int first_slice =
      group * output_slices + (int)get_global_id(2) % blocks_deep * BLOCK_SLICES;
  const int end_slice = (group + 1) * output_slices;

  float4 sums[BLOCK_SLICES][BLOCK_PIXELS];
  UNROLLED(s, BLOCK_SLICES) UNROLLED(p, BLOCK_PIXELS) sums[s][p] = 0.0f;

  for (int i = 0; i < conv.down.size; ++i) {
    for (int j = 0; j < conv.across.size; ++j) {
      // A pixel in the padding reads the plane's first, and masks it.
      Pixel pixels[BLOCK_PIXELS];
      int inside[BLOCK_PIXELS];
      UNROLLED(p, BLOCK_PIXELS) {
        const int row = input_position(conv.down, corner.row + p / BLOCK_COLUMNS, i);
        const int column = input_position(conv.across, corner.column + p % BLOCK_COLUMNS, j);
        inside[p] = is_within(row, x.height) && is_within(column, x.width) ? -1 : 0;
        pixels[p] = pixel_at(x, corner.n, row & inside[p], column & inside[p]);
      }
      for (int k = 0; k < input_slices; ++k) {
        const int slice = group * input_slices + k;
        const int4 is_real = (int4)(0, 1, 2, 3) < x.channels - 4 * slice;
        float4 inputs[BLOCK_PIXELS];
        UNROLLED(p, BLOCK_PIXELS) {
          inputs[p] =
              as_float4(as_int4(read_texel(PASS(x), pixels[p], slice)) & is_real & inside[p]);
        }
        UNROLLED(s, BLOCK_SLICES) {
          const int own = min(first_slice + s, end_slice - 1);
          float4 weights[4];
          UNROLLED(lane, 4) {
            weights[lane] = read_texel(PASS(filter), pixel_at(filter, own, j, 4 * k + lane), i);
          }
          UNROLLED(p, BLOCK_PIXELS) {
            sums[s][p] += inputs[p].x * weights[0];
            sums[s][p] += inputs[p].y * weights[1];
            sums[s][p] += inputs[p].z * weights[2];
            sums[s][p] += inputs[p].w * weights[3];
          }
        }
      }
    }
  }

  UNROLLED(s, BLOCK_SLICES) {
    if (first_slice + s < end_slice) {
      finish_block(PASS(y), PASS_EPILOGUE, sums[s], corner, first_slice + s);
    }
  }
}
