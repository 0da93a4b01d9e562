// An epilogue by itself. Through windows it also copies, broadcasts and fills.

KERNEL void elementwise(SOURCE(x), DESTINATION(y), EPILOGUE) {
  const Run run = own_run(y);
  FOR_EACH_VECTOR(run, column, slice) {
    const Lanes lanes = read_operand(PASS(x), pixel_at(x, run.n, run.row, column), slice);
    finish(PASS(y), PASS_EPILOGUE, lanes, run.n, run.row, column, slice, y.slices);
  }
}
