#pragma once

#include "opencl/ops/runner.h"

namespace torch_accel::opencl::ops {

// Loads the library on first use.
bool has_clblast();

// For the exit. CLBlast's own destructors would release them after the runtime's have run.
void release_clblast_programs();

// Whether each of [batch, rows, columns] has dense rows or dense columns.
bool suits_clblast(const Array& matrices);

// c = alpha * a * b + beta * c, on floats. c is row-major.
void multiply_with_clblast(Runner& runner, const Array& c, const Array& a, const Array& b,
                           float alpha, float beta);

}  // namespace torch_accel::opencl::ops
