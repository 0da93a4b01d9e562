// Nearest and bilinear resizing, with ATen's choice of source positions.

typedef struct {
  int low, high;
  float share;  // Of `high`.
} Neighbours;

INLINE Neighbours neighbours(int output, int outputs, int inputs, float step, float centre) {
  Neighbours result = {output, output, 0.0f};
  if (outputs == inputs) return result;
  const float position = fmax(step * (output + centre) - centre, 0.0f);
  result.low = min((int)position, inputs - 1);
  result.high = min(result.low + 1, inputs - 1);
  result.share = fmin(position - result.low, 1.0f);
  return result;
}

KERNEL void resize(SOURCE(x), DESTINATION(y), const Upsampling upsampling) {
  const Run run = own_run(y);
  const Neighbours rows =
      neighbours(run.row, y.height, x.height, upsampling.row_step, upsampling.centre);
  FOR_EACH_VECTOR(run, column, slice) {
    const Neighbours columns =
        neighbours(column, y.width, x.width, upsampling.column_step, upsampling.centre);
#define CORNER(row, column) read_lanes(PASS(x), pixel_at(x, run.n, rows.row, columns.column), slice)
    Lanes result = CORNER(low, low);
    if (upsampling.linear_axes > 0) {
      result = (1.0f - columns.share) * result + columns.share * CORNER(low, high);
    }
    if (upsampling.linear_axes > 1) {
      const Lanes bottom =
          (1.0f - columns.share) * CORNER(high, low) + columns.share * CORNER(high, high);
      result = (1.0f - rows.share) * result + rows.share * bottom;
    }
    write_lanes(PASS(y), pixel_at(y, run.n, run.row, column), slice, y.slices, result);
  }
}
