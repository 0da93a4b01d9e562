// Max, average and adaptive average pooling.

// The input positions of one window along one axis.
typedef struct {
  int first, end;
  int with_padding;  // How many positions it covers, padding included.
} Reach;

INLINE Reach reach(const Pooling pooling, const Slide slide, int output, int outputs, int inputs) {
  Reach result;
  if (pooling.adaptive) {
    result.first = (int)((long)output * inputs / outputs);
    result.end = (int)(((long)(output + 1) * inputs + outputs - 1) / outputs);
    result.with_padding = result.end - result.first;
    return result;
  }
  const int first = output * slide.stride - slide.pad;
  const int end = min(first + (slide.size - 1) * slide.dilation + 1, inputs + slide.pad);
  result.first = first >= 0 ? first : first + ceil_div(-first, slide.dilation) * slide.dilation;
  result.end = min(end, inputs);
  result.with_padding = end - first;
  return result;
}

__kernel void pool2d(SOURCE(x), DESTINATION(y), const Pooling pooling, const Slide down,
                     const Slide across) {
  const Run run = own_run(y);
  const Reach rows = reach(pooling, down, run.row, y.height, x.height);
  for (int output = run.first; output < run.end; ++output) {
    const Reach columns = reach(pooling, across, output, y.width, x.width);
    float4 largest = -INFINITY;
    float4 sum = 0.0f;
    for (int row = rows.first; row < rows.end; row += down.dilation) {
      // Summing row by row keeps the rounding error of a large window small.
      float4 row_sum = 0.0f;
      for (int column = columns.first; column < columns.end; column += across.dilation) {
        const int2 from = texel_at(x, run.n, run.slice, row, column);
        const float4 texel = READ(x, from);
        largest = (texel > largest) | (texel != texel) ? texel : largest;  // NaN wins.
        row_sum += texel;
      }
      sum += row_sum;
    }

    float count = pooling.count_padding
                      ? (float)rows.with_padding * columns.with_padding
                      : (float)(rows.end - rows.first) * (columns.end - columns.first);
    if (pooling.divisor != 0) count = pooling.divisor;
    const float4 result = pooling.take_max ? largest : sum / count;
    const int2 to = texel_at(y, run.n, run.slice, run.row, output);
    WRITE(y, to, result);
  }
}
