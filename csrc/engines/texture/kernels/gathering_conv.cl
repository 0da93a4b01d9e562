// The conv of last resort, for either family: groups that share a texel, and windows too large to
// stage. Each lane fetches its own input channels, so no NaN crosses into another group.

// `filter` is [vector of outputs][window row][window column][input of the group][LANES].
KERNEL void gathering_conv(SOURCE(x), DESTINATION(y), EPILOGUE, const Convolution conv,
                           __global const Stored* filter) {
  const Run run = own_run(y);
  const int inputs = x.channels / conv.groups;
  const int outputs = y.channels / conv.groups;
  FOR_EACH_VECTOR(run, column, slice) {
    int first_inputs[LANES];
    for (int lane = 0; lane < LANES; ++lane) {
      first_inputs[lane] = min(4 * slice + lane, y.channels - 1) / outputs * inputs;
    }
    __global const Stored* weights =
        filter + (size_t)4 * slice * conv.down.size * conv.across.size * inputs;
    Lanes sum = 0.0f;
    for (int i = 0; i < conv.down.size; ++i) {
      const int from_row = run.row * conv.down.stride - conv.down.pad + i * conv.down.dilation;
      for (int j = 0; j < conv.across.size; ++j) {
        const int from_column =
            column * conv.across.stride - conv.across.pad + j * conv.across.dilation;
        const bool inside = is_within(from_row, x.height) && is_within(from_column, x.width);
        for (int input = 0; input < inputs; ++input, weights += LANES) {
          Parts gathered = {0.0f};
          for (int lane = 0; inside && lane < LANES; ++lane) {
            const int channel = first_inputs[lane] + input;
            Parts source;
            source.texels[0] =
                read_texel(PASS(x), pixel_at(x, run.n, from_row, from_column), channel / 4);
            gathered.floats[lane] = source.floats[channel % 4];
          }
          sum += gathered.lanes * LOAD(weights);
        }
      }
    }
    finish(PASS(y), PASS_EPILOGUE, sum, run.n, run.row, column, slice, y.slices);
  }
}
