// Between strided floats and texels.

INLINE int element_at(const Strided layout, const Run run, int column, int slice) {
  return layout.offset + run.n * layout.batch + 4 * slice * layout.channel + run.row * layout.row +
         column * layout.column;
}

KERNEL void to_texels(__global const float* tensor, const Strided layout, DESTINATION(y)) {
  const Run run = own_run(y);
  for (int slice = run.first_slice; slice < run.end_slice; ++slice) {
    const int lanes = y.channels - 4 * slice;
    for (int column = run.first_column; column < run.end_column; ++column) {
      __global const float* from = tensor + element_at(layout, run, column, slice);
      float4 texel = (float4)(from[0], 0.0f, 0.0f, 0.0f);
      if (lanes > 1) texel.y = from[layout.channel];
      if (lanes > 2) texel.z = from[2 * layout.channel];
      if (lanes > 3) texel.w = from[3 * layout.channel];
      write_texel(PASS(y), pixel_at(y, run.n, run.row, column), slice, texel);
    }
  }
}

KERNEL void from_texels(__global float* tensor, const Strided layout, SOURCE(x)) {
  const Run run = own_run(x);
  for (int slice = run.first_slice; slice < run.end_slice; ++slice) {
    const int lanes = x.channels - 4 * slice;
    for (int column = run.first_column; column < run.end_column; ++column) {
      const float4 texel = x.is_constant
                               ? (float4)(x.level)
                               : read_texel(PASS(x), pixel_at(x, run.n, run.row, column), slice);
      __global float* to = tensor + element_at(layout, run, column, slice);
      to[0] = texel.x;
      if (lanes > 1) to[layout.channel] = texel.y;
      if (lanes > 2) to[2 * layout.channel] = texel.z;
      if (lanes > 3) to[3 * layout.channel] = texel.w;
    }
  }
}
