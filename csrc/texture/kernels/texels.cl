// Addressing shared by all kernels. A value is in an image or in a buffer; kernels take both and
// choose at run time, so one program serves every mix.
//
// Build options: IMAGES (0 or 1) and RUN_LENGTH, the most texels of a row for one work item.

typedef struct Texels Texels;
typedef struct Strided Strided;
typedef struct Slide Slide;
typedef struct Epilogue Epilogue;
typedef struct ConvTile ConvTile;
typedef struct Pooling Pooling;

#define IN_BUFFER(value, at) value##_buffer[(at).y * value.width + (at).x]

#if IMAGES
// Kernels test their own bounds: a folded image has real data beyond most edges of a plane.
__constant sampler_t kExact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;

#define SOURCE(value) \
  const Texels value, __global const float4 *value##_buffer, __read_only image2d_t value##_image
#define DESTINATION(value) \
  const Texels value, __global float4 *value##_buffer, __write_only image2d_t value##_image
#define PASS(value) value, value##_buffer, value##_image
#define READ(value, at) \
  (value.in_image ? read_imagef(value##_image, kExact, at) : IN_BUFFER(value, at))
#define WRITE(value, at, texel)               \
  do {                                        \
    if (value.in_image) {                     \
      write_imagef(value##_image, at, texel); \
    } else {                                  \
      IN_BUFFER(value, at) = texel;           \
    }                                         \
  } while (0)
#else
#define SOURCE(value) const Texels value, __global const float4 *value##_buffer
#define DESTINATION(value) const Texels value, __global float4 *value##_buffer
#define PASS(value) value, value##_buffer
#define READ(value, at) IN_BUFFER(value, at)
#define WRITE(value, at, texel) IN_BUFFER(value, at) = texel
#endif

#define INLINE static inline __attribute__((always_inline))

INLINE int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

INLINE int2 texel_at(const Texels value, int n, int slice, int row, int column) {
  return (int2)(slice * value.x_slice + row * value.x_row + column,
                n * value.y_batch + slice * value.y_slice + row * value.y_row);
}

// The texels that one work item makes: part of a row.
typedef struct {
  int n, slice, row, first, end;
} Run;

// Empty for a work item past the end.
INLINE Run own_run(const Texels value) {
  const int runs_per_row = ceil_div(value.width, RUN_LENGTH);
  int item = (int)get_global_id(0);
  Run run;
  run.first = item % runs_per_row * RUN_LENGTH;
  item /= runs_per_row;
  run.row = item % value.height;
  item /= value.height;
  run.slice = item % value.slices;
  run.n = item / value.slices;
  run.end = run.n < value.batch ? min(run.first + RUN_LENGTH, value.width) : run.first;
  return run;
}
