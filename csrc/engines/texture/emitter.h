#pragma once

#include <map>
#include <set>

#include "engines/texture/program.h"
#include "graph/engine.h"

namespace torch_accel::texture {

// Builds a program, and knows in which slots each value is at hand. A reader whose form is no view
// of a value's texels gets it by way of floats. That costs one conversion of the value, and leaves
// it in texels for all other readers.
class Emitter {
 public:
  // Without `reads_in_place`, tensors from outside have to be sent to a device.
  Emitter(const graph::Graph& graph, std::span<const graph::ValueId> outputs, bool reads_in_place)
      : graph_(graph), outputs_(outputs.begin(), outputs.end()), reads_in_place_(reads_in_place) {}

  [[nodiscard]] const graph::Graph& graph() const { return graph_; }

  // A value as it lies in the floats of `owner`. Callers may rearrange `layout`.
  struct Source {
    graph::ValueId owner;
    graph::Value layout;
    bool is_copy = false;  // See Slot::Kind::kInputCopy.
  };
  [[nodiscard]] Source source(graph::ValueId id) const;

  // The axis of the layout that runs along the channels of its texels, if it has any.
  [[nodiscard]] std::optional<int64_t> channel_axis(const Source& source) const;

  // Only elementwise commands can take a view that broadcasts a channel.
  enum class Reader : uint8_t { kAny, kElementwise };
  View read(const Source& source, const Axes& roles, Reader reader = Reader::kAny);
  View read(graph::ValueId id, const Axes& roles) { return read(source(id), roles); }

  // A slot for a result, as texels or as floats.
  View write(graph::ValueId id, const Form& form);
  // One for a step on the way to that result.
  View write_temporary(graph::ValueId id, const Axes& shape);
  SlotId write_floats(graph::ValueId id);
  // Lets the texels of `from` stand for `id` too, if that is only a copy of them laid out as `to`.
  bool share_texels(graph::ValueId id, const Source& from, const graph::Value& to);

  SlotId add(Slot::Kind kind, const Axes& shape, graph::ValueId value);
  void add(Command command) { program_.commands.push_back(std::move(command)); }
  // Called when the result is complete. It sends an output on its way.
  void done(graph::ValueId id);

  Program finish() && { return std::move(program_); }

 private:
  struct Texels {
    SlotId slot;
    Form form;
  };
  struct Copies {
    std::optional<Texels> written;
    SlotId floats = kNoSlot;
    std::vector<Texels> converted;
  };

  [[nodiscard]] bool is_from_outside(graph::ValueId root) const { return !own_.contains(root); }
  SlotId floats_of(graph::ValueId owner, bool is_copy = false);

  const graph::Graph& graph_;
  std::set<graph::ValueId> outputs_;
  bool reads_in_place_;
  std::set<graph::ValueId> own_;
  std::map<std::pair<graph::ValueId, bool>, Copies> copies_;  // By Source::owner and is_copy.
  Program program_;
};

}  // namespace torch_accel::texture
