// Depthwise convs of the GPU family: lane by lane, with one weight texel per tap.

// The filter's axes are [slice][window row][window column][1].
KERNEL void blocked_depthwise(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                              SOURCE(filter)) {
  const Corner corner = own_corner(y);
  const int slice = (int)get_global_id(2);
  if (corner.n >= y.batch || corner.column >= y.width || slice >= y.slices) return;
  // Then each tap finds all its inputs but one in the tap before.
  const bool slides = conv.across.stride == conv.across.dilation;

  float4 sums[BLOCK_PIXELS];
  float4 inputs[BLOCK_PIXELS];
  UNROLLED(p, BLOCK_PIXELS) sums[p] = 0.0f;
  for (int i = 0; i < conv.down.size; ++i) {
    for (int j = 0; j < conv.across.size; ++j) {
      const float4 weights = read_texel(PASS(filter), pixel_at(filter, slice, j, 0), i);
      UNROLLED(p, BLOCK_PIXELS) {
        if (slides && j > 0 && (p + 1) % BLOCK_COLUMNS != 0) {
          inputs[p] = inputs[(p + 1) % BLOCK_PIXELS];
        } else {
          inputs[p] = read_padded(
              PASS(x), corner.n, input_position(conv.down, corner.row + p / BLOCK_COLUMNS, i),
              input_position(conv.across, corner.column + p % BLOCK_COLUMNS, j), slice);
        }
        sums[p] += inputs[p] * weights;
      }
    }
  }
  finish_block(PASS(y), PASS_EPILOGUE, sums, corner, slice);
}
