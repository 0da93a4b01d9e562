#include "torch/runtime/dry_run.h"

#include <utility>

namespace torch_accel::aten {
namespace {

thread_local Rehearsal* current_rehearsal = nullptr;

}  // namespace

Rehearsal::Rehearsal() : outer_(std::exchange(current_rehearsal, this)) {}

Rehearsal::~Rehearsal() { current_rehearsal = outer_; }

Rehearsal* Rehearsal::current() { return current_rehearsal; }

}  // namespace torch_accel::aten
