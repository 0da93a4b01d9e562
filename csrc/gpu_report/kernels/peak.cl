// Kernels that do nothing but multiply and add, or move memory.
//
// Build options: WIDTH (empty for scalars), CHAINS and TURNS.

#define JOIN_(first, second) first##second
#define JOIN(first, second) JOIN_(first, second)
typedef JOIN(float, WIDTH) Vector;

// The chains are independent, which hides the latency. Their starts come from memory, so that the
// compiler can merge neither them nor their lanes.
kernel void multiply_add(global Vector* sums, global const Vector* starts, float factor,
                         float term) {
  Vector chains[CHAINS];
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) chains[i] = starts[i] + (float)(get_global_id(0) & 1);
  for (int turn = 0; turn < TURNS; turn += 4) {
    // As one loop of 48 turns, this is a hundred times slower on Mesa's llvmpipe.
#pragma unroll
    for (int again = 0; again < 4; ++again) {
#pragma unroll
      for (int i = 0; i < CHAINS; ++i) chains[i] = chains[i] * factor + term;
    }
  }
  Vector sum = 0;
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) sum += chains[i];
  sums[get_global_id(0)] = sum;
}

kernel void copy(global Vector* to, global const Vector* from) {
  to[get_global_id(0)] = from[get_global_id(0)];
}
