#pragma once

#include "engines/pim/program.h"
#include "graph/engine.h"

namespace torch_accel::pim {

// Strided elements in a slot.
struct Array {
  Operand at;
  graph::Shape shape;
  graph::Shape strides;
  graph::Type type = graph::Type::kFloat32;

  [[nodiscard]] int64_t elements() const { return core::product(shape); }
  [[nodiscard]] bool is_row_major() const { return graph::is_row_major(shape, strides); }
  [[nodiscard]] Array broadcast_to(const graph::Shape& larger) const {
    return {at, larger, graph::broadcast_strides({shape, strides}, larger), type};
  }
  // With its axes in this order.
  [[nodiscard]] Array permuted(const graph::Shape& axes) const;
};

inline Array row_major_array(Operand at, const graph::Shape& shape) {
  return {at, shape, graph::row_major(shape)};
}

// As few axes as walk through arrays of one shape, in the order of the first one's memory.
Axes axes_of(const graph::Shape& shape, const graph::Shape& to, const graph::Shape& x,
             const graph::Shape& y = {});

// Writes the program of a partition, and finds a place for each value. A 16-bit result is kept as
// floats, unless anything could tell. Then it is rounded for all its readers.
class Emitter {
 public:
  Emitter(const graph::Graph& graph, const graph::Partition& partition);

  // Around each step.
  void begin(const graph::Step& step) { step_ = &step; }
  void end();

  [[nodiscard]] const graph::Value& value(graph::ValueId id) const { return graph_[id]; }
  // An operand in the type that it is kept in, and as floats.
  Array stored(graph::ValueId id);
  Array source(graph::ValueId id) { return as_floats(stored(id)); }
  // As row-major floats; no operand for kAbsent.
  Operand dense_source(graph::ValueId id);
  // A place for a result, as floats or in its own type.
  Array destination(graph::ValueId id);
  Array exact_destination(graph::ValueId id) { return place(id, graph_[id].type); }

  Array scratch(const graph::Shape& shape);
  // `role` tells the matrices of one step apart.
  size_t matrix(graph::ValueId id, const MatrixShape& shape, int64_t vectors,
                const std::string& role = "");
  void check_indices(graph::ValueId id, int64_t end) { program_.indices.push_back({id, end}); }

  void emit(Instruction instruction) { program_.instructions.push_back(std::move(instruction)); }
  // The shapes are equal.
  void copy(const Array& from, const Array& to);
  Array as_floats(const Array& array);
  // The array itself if it is floats with these dense strides, or else a copy that is.
  Array with_strides(const Array& array, const graph::Shape& strides);
  Array dense(const Array& array) { return with_strides(array, graph::row_major(array.shape)); }
  // `to` is dense in any order of axes, and the operands are broadcast to it.
  void map(graph::Mapping mapping, const Array& x, const Array& to) { map(mapping, x, x, to); }
  void map(graph::Mapping mapping, const Array& x, const Array& y, const Array& to);
  Array mapped(graph::Mapping mapping, const Array& x);

  Program finish() && { return std::move(program_); }

 private:
  struct Home {
    Operand at;
    graph::Type type{};
    bool leaves = false;  // Whether anything outside the program reads it.
    bool is_rounded = false;
  };

  Operand add_buffer(const Program::Buffer& buffer);
  Array place(graph::ValueId id, graph::Type type);

  const graph::Graph& graph_;
  Program program_;
  const graph::Step* step_ = nullptr;
  std::vector<Home> homes_;                // By root.
  std::vector<graph::ValueId> to_narrow_;  // Of the step's results.
};

}  // namespace torch_accel::pim
