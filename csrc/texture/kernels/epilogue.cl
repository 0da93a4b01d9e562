// The elementwise steps that a kernel applies before it writes.

// `affine` holds a scale and a shift for each slice.
#define EPILOGUE const Epilogue epilogue, __global const float4 *affine, SOURCE(residual)
#define PASS_EPILOGUE epilogue, affine, PASS(residual)

INLINE float4 apply_epilogue(EPILOGUE, float4 texel, int n, int slice, int row, int column) {
  if (epilogue.affine) texel = texel * affine[2 * slice] + affine[2 * slice + 1];
  if (epilogue.residual) {
    const int2 at = texel_at(residual, n, slice, row, column);
    texel += READ(residual, at);
  }
  // Not fmax, which would turn NaN into zero.
  if (epilogue.relu) texel = texel < 0.0f ? (float4)(0.0f) : texel;
  return texel;
}

__kernel void elementwise(SOURCE(x), DESTINATION(y), EPILOGUE) {
  const Run run = own_run(y);
  for (int column = run.first; column < run.end; ++column) {
    const int2 from = texel_at(x, run.n, run.slice, run.row, column);
    const int2 to = texel_at(y, run.n, run.slice, run.row, column);
    const float4 texel =
        apply_epilogue(PASS_EPILOGUE, READ(x, from), run.n, run.slice, run.row, column);
    WRITE(y, to, texel);
  }
}
