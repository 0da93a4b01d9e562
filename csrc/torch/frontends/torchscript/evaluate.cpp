#include "torch/frontends/torchscript/evaluate.h"

#include <torch/csrc/jit/ir/constants.h>

#include "core/fork.h"

namespace torch_accel::torchscript {
namespace {

namespace prim = c10::prim;
using trace::Values;

// Loops in a region do arithmetic on shapes; a long one is left to the interpreter.
constexpr int64_t kMostIterations = 4096;

class Evaluation {
 public:
  explicit Evaluation(trace::Tracer& tracer) : tracer_(tracer) {}

  Values run(const Block* block, Values arguments) {
    bind(block->inputs(), std::move(arguments));
    for (const Node* node : block->nodes()) bind(node->outputs(), run(node, read(node->inputs())));
    return read(block->outputs());
  }

 private:
  Values run(const Node* node, Values stack) {
    if (node->kind() == prim::ConstantChunk) {
      const trace::Tensors chunks =
          stack[0].toTensor().chunk(node->i(c10::attr::chunks), node->i(c10::attr::dim));
      graph::require(chunks.size() == node->outputs().size(), "there are too few chunks");
      return {chunks.begin(), chunks.end()};
    }
    if (const auto op = table_op(node)) {
      tracer_.set_module(module_of(node));
      return (*op)(tracer_, stack);
    }
    switch (node->kind()) {
      case prim::device:
        return {tracer_.device_of(stack[0].toTensor())};
      case prim::If:
        return run(node->blocks()[stack[0].toBool() ? 0 : 1], {});
      case prim::Loop:
        return loop(node->blocks()[0], std::move(stack));
      case prim::Constant:
        return {torch::jit::toIValue(node->output()).value_or(c10::IValue())};
      case prim::Uninitialized:
        return {c10::IValue()};
      case prim::unchecked_cast:
        break;
      case prim::ListConstruct: {
        c10::impl::GenericList list(node->output()->type()->containedType(0));
        for (c10::IValue& item : stack) list.push_back(std::move(item));
        return {list};
      }
      case prim::ListUnpack:
        graph::require(stack[0].toListRef().size() == node->outputs().size(),
                       "a list has the wrong length");
        return stack[0].toListRef().vec();
      case prim::TupleConstruct:
        return {c10::ivalue::Tuple::create(std::move(stack))};
      case prim::TupleUnpack:
        return stack[0].toTupleRef().elements().vec();
      default:
        graph::require(is_query(node) || edits_list(node), "the call reaches ",
                       node->kind().toQualString());
        node->getOperation()(stack);
    }
    return stack;
  }

  // The stack is the trip count, the condition and the carried values.
  Values loop(const Block* body, Values stack) {
    const int64_t trips = stack[0].toInt();
    stack.erase(stack.begin());
    for (int64_t trip = 0; trip < trips && stack[0].toBool(); ++trip) {
      graph::require(++iterations_ <= kMostIterations, "a loop is too long to unroll");
      stack[0] = trip;
      stack = run(body, std::move(stack));
    }
    stack.erase(stack.begin());
    return stack;
  }

  [[nodiscard]] Values read(c10::ArrayRef<const Value*> names) const {
    Values values;
    for (const Value* name : names) values.push_back(environment_.at(name));
    return values;
  }

  void bind(c10::ArrayRef<const Value*> names, Values values) {
    for (size_t i = 0; i < names.size(); ++i) environment_[names[i]] = std::move(values.at(i));
  }

  trace::Tracer& tracer_;
  std::unordered_map<const Value*, c10::IValue> environment_;
  int64_t iterations_ = 0;
};

}  // namespace

std::mutex& Evaluator::mutex() {
  static std::mutex& instance = core::make_fork_safe_mutex();
  return instance;
}

Values Evaluator::operator()(trace::Tracer& tracer, Values arguments) const {
  const std::scoped_lock lock(mutex());
  return Evaluation(tracer).run(graph_->block(), std::move(arguments));
}

}  // namespace torch_accel::torchscript
