#pragma once

#include <unordered_map>

#include "engines/pim/program.h"
#include "graph/engine.h"

namespace torch_accel::pim {

// Strided elements in a slot.
struct Array {
  Operand at;
  graph::Shape shape;
  graph::Shape strides;

  [[nodiscard]] int64_t elements() const { return core::product(shape); }
  [[nodiscard]] bool is_row_major() const {
    return graph::same_layout(shape, strides, graph::row_major(shape));
  }
  [[nodiscard]] Array broadcast_to(const graph::Shape& larger) const {
    return {at, larger, graph::broadcast_strides({shape, strides}, larger)};
  }
  // With its axes in this order.
  [[nodiscard]] Array permuted(const graph::Shape& axes) const;
};

inline Array row_major_array(Operand at, const graph::Shape& shape) {
  return {at, shape, graph::row_major(shape)};
}

// Writes the program of a partition. It finds a place for each value, and hides strides and
// 16-bit types behind copies.
class Emitter {
 public:
  Emitter(const graph::Graph& graph, const graph::Partition& partition)
      : graph_(graph), partition_(partition) {}

  // Around each step. Scratch that is taken in between is free again afterwards.
  void begin(const graph::Step& step);
  void end();

  [[nodiscard]] const graph::Value& value(graph::ValueId id) const { return graph_[id]; }
  // A step's operand and its result, as floats.
  Array source(graph::ValueId id);
  Array destination(graph::ValueId id);
  // The operand as row-major floats; no operand for kAbsent.
  Operand dense_source(graph::ValueId id);

  Array scratch(const graph::Shape& shape);
  // `role` tells the matrices of one step apart.
  size_t matrix(graph::ValueId id, const MatrixShape& shape, int64_t vectors,
                const std::string& role = "");

  void emit(Instruction instruction) { program_.instructions.push_back(std::move(instruction)); }
  // The shapes are equal.
  void copy(const Array& from, const Array& to, int64_t element_bytes = sizeof(float));
  // The array itself if it has these dense strides, or else a copy that does.
  Array with_strides(const Array& array, const graph::Shape& strides);
  Array dense(const Array& array) { return with_strides(array, graph::row_major(array.shape)); }
  // `to` is dense in any order of axes, and the operands are broadcast to it.
  void map(graph::Mapping mapping, const Array& x, const Array& to);
  void map(graph::Mapping mapping, const Array& x, const Array& y, const Array& to);

  Program finish() && { return std::move(program_); }

 private:
  Operand take_scratch(int64_t bytes);
  Operand add_buffer(graph::ValueId id, bool is_output);
  Operand place_of(graph::ValueId id);

  const graph::Graph& graph_;
  const graph::Partition& partition_;
  Program program_;
  const graph::Step* step_ = nullptr;
  std::unordered_map<graph::ValueId, Operand> roots_;
  int64_t scratch_in_use_ = 0;
  int64_t scratch_before_step_ = 0;
  std::vector<Convert> narrowings_;  // Of the step's 16-bit results.
};

}  // namespace torch_accel::pim
