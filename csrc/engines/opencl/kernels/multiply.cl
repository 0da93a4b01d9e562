// Matrix products in float. A work item has a strip of columns, and sums TILE_ROWS rows of it in
// registers at a time. On a CPU it first copies a stretch of b's strip into a dense panel, which
// then serves many rows from the first-level cache.

typedef JOIN(float, STRIP) Strip;
#define LOAD_STRIP JOIN(vload, STRIP)
#define STORE_STRIP JOIN(vstore, STRIP)

INLINE Strip strip_at(global const float* first, int stride, int count) {
  if (stride == 1 && count == STRIP) return LOAD_STRIP(0, first);
  float lanes[STRIP];
#pragma unroll
  for (int lane = 0; lane < STRIP; ++lane) lanes[lane] = first[min(lane, count - 1) * stride];
  return LOAD_STRIP(0, lanes);
}

INLINE void put_strip(global float* first, int count, Strip values) {
  if (count == STRIP) {
    STORE_STRIP(values, 0, first);
    return;
  }
  float lanes[STRIP];
  STORE_STRIP(values, 0, lanes);
  for (int lane = 0; lane < count; ++lane) first[lane] = lanes[lane];
}

kernel void multiply(global float* c, global const float* a, global const float* b,
                     struct Product p) {
  const int column = get_global_id(0) * STRIP;
  const int first_row = get_global_id(1) * p.rows_per_item;
  const int batch = get_global_id(2);
  if (column >= p.columns || first_row >= p.rows || batch >= p.batch) return;
  const int count = min(STRIP, p.columns - column);
  const int end_row = min(first_row + p.rows_per_item, p.rows);
  a += p.a.offset + batch * p.a.per_batch;
  b += p.b.offset + batch * p.b.per_batch + column * p.b.per_column;
  c += p.c.offset + batch * p.c.per_batch + column;

  for (int done = 0; done < p.depth; done += STRETCH) {
    const int depth = min(STRETCH, p.depth - done);
#define STRIP_OF_B(k) strip_at(b + (done + (k)) * p.b.per_row, p.b.per_column, count)
#if !GPU_SHAPED
    Strip panel[STRETCH];
    for (int k = 0; k < depth; ++k) panel[k] = STRIP_OF_B(k);
#endif
    const float beta = done == 0 ? p.beta : 1;
    for (int row = first_row; row < end_row; row += TILE_ROWS) {
      Strip sums[TILE_ROWS];
      global const float* lefts[TILE_ROWS];
#pragma unroll
      for (int i = 0; i < TILE_ROWS; ++i) {
        sums[i] = 0;
        lefts[i] = a + min(row + i, end_row - 1) * p.a.per_row + done * p.a.per_column;
      }
      for (int k = 0; k < depth; ++k) {
#if GPU_SHAPED
        const Strip right = STRIP_OF_B(k);
#else
        const Strip right = panel[k];
#endif
#pragma unroll
        for (int i = 0; i < TILE_ROWS; ++i) sums[i] += lefts[i][k * p.a.per_column] * right;
      }
#pragma unroll
      for (int i = 0; i < TILE_ROWS; ++i) {
        if (row + i >= end_row) continue;
        global float* target = c + (row + i) * p.c.per_row;
        Strip values = p.alpha * sums[i];
        if (beta != 0) values += beta * strip_at(target, 1, count);
        put_strip(target, count, values);
      }
    }
  }
}
