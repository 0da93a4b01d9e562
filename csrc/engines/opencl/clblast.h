#pragma once

#include "engines/opencl/runner.h"

namespace torch_accel::opencl::ops {

// Loads the library on first use.
bool has_clblast();

// For the exit. CLBlast's own destructors would release them after the runtime's have run.
void release_clblast_programs();

// Whether each of [batch, rows, columns] has dense rows or dense columns.
bool suits_clblast(const Array& matrices);

// Whether the library would take a product of these sizes to its kernel for large ones, which works
// on padded copies.
bool is_large_for_clblast(Runner& runner, int64_t rows, int64_t columns, int64_t depth);

// c = alpha * a * b + beta * c, on floats. c is row-major.
void multiply_with_clblast(Runner& runner, const Array& c, const Array& a, const Array& b,
                           float alpha, float beta);

// c = a * b, with so much spare scratch memory that the faults which are known stay within it.
// They run over the padded copies by the ratio of two tile sizes, if c has few columns.
void try_clblast(Runner& runner, const Array& c, const Array& a, const Array& b);

}  // namespace torch_accel::opencl::ops
