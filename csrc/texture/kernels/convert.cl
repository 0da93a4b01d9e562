// Between PyTorch's strided tensors and texels.

INLINE int first_element(const Strided layout, const Run run) {
  return layout.offset + run.n * layout.batch + 4 * run.slice * layout.channel +
         run.row * layout.row;
}

__kernel void to_texels(__global const float* tensor, const Strided layout, DESTINATION(y)) {
  const Run run = own_run(y);
  const int lanes = y.channels - 4 * run.slice;
  for (int column = run.first; column < run.end; ++column) {
    __global const float* from = tensor + first_element(layout, run) + column * layout.column;
    float4 texel = (float4)(from[0], 0.0f, 0.0f, 0.0f);
    if (lanes > 1) texel.y = from[layout.channel];
    if (lanes > 2) texel.z = from[2 * layout.channel];
    if (lanes > 3) texel.w = from[3 * layout.channel];
    const int2 at = texel_at(y, run.n, run.slice, run.row, column);
    WRITE(y, at, texel);
  }
}

__kernel void from_texels(__global float* tensor, const Strided layout, SOURCE(x)) {
  const Run run = own_run(x);
  const int lanes = x.channels - 4 * run.slice;
  for (int column = run.first; column < run.end; ++column) {
    const int2 at = texel_at(x, run.n, run.slice, run.row, column);
    const float4 texel = READ(x, at);
    __global float* to = tensor + first_element(layout, run) + column * layout.column;
    to[0] = texel.x;
    if (lanes > 1) to[layout.channel] = texel.y;
    if (lanes > 2) to[2 * layout.channel] = texel.z;
    if (lanes > 3) to[3 * layout.channel] = texel.w;
  }
}
