#include "engines/pim/interpreter.h"

#include <cstring>
#include <span>

#include "core/half.h"
#include "engines/pim/stepwise_sweep.h"

namespace torch_accel::pim {
namespace {

using graph::Type;

template <typename Element>
void copy_axes(const Element* from, Element* to, std::span<const Copy::Axis> axes) {
  const Copy::Axis outer = axes.front();
  const auto [size, from_stride, to_stride] = axes.back();
  for (int64_t i = 0; i < outer.size; ++i, from += outer.from_stride, to += outer.to_stride) {
    if (axes.size() > 2) {
      copy_axes(from, to, axes.subspan(1));
    } else if (from_stride == 1 && to_stride == 1) {
      std::memcpy(to, from, size * sizeof(Element));
    } else if (from_stride == 0 && to_stride == 1) {
      std::fill_n(to, size, *from);
    } else {
#pragma GCC unroll 4
      for (int64_t k = 0; k < size; ++k) to[k * to_stride] = from[k * from_stride];
    }
  }
}

float sum_of(const float* values, int64_t count, double scale) {
  // In doubles, so that a large mean does not swallow the deviations.
  std::array<double, 4> sums{};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int64_t lane = 0; lane < 4; ++lane) sums[lane] += values[i + lane];
  }
  for (; i < count; ++i) sums[0] += values[i];
  return static_cast<float>((sums[0] + sums[1] + sums[2] + sums[3]) * scale);
}

float largest_of(const float* values, int64_t count) {
  float largest = values[0];
  for (const float value : std::span(values, count)) {
    if (std::isnan(value)) return value;
    largest = std::max(largest, value);
  }
  return largest;
}

class Interpreter {
 public:
  Interpreter(const HostRun& run, Driver& driver)
      : run_(run), slots_(run.bindings), driver_(driver) {}

  void operator()(const Copy& copy) const {
    if (copy.element_bytes == sizeof(float)) {
      copy_axes(slots_.at(copy.from), slots_.at(copy.to), copy.axes);
    } else {
      copy_axes(slots_.at<uint16_t>(copy.from), slots_.at<uint16_t>(copy.to), copy.axes);
    }
  }

  void operator()(const Convert& convert) const {
    const auto apply = [&]<typename From, typename To>(To (*change)(From)) {
      const From* from = slots_.at<From>(convert.from);
      std::transform(from, from + convert.count, slots_.at<To>(convert.to), change);
    };
    if (convert.to_type == Type::kHalf) return apply(core::to_half);
    if (convert.to_type == Type::kBFloat16) return apply(core::to_bfloat16);
    if (convert.from_type == Type::kHalf) return apply(core::from_half);
    if (convert.from_type == Type::kBFloat16) return apply(core::from_bfloat16);
    if (convert.from_type == Type::kInt64)
      return apply(+[](int64_t x) { return static_cast<float>(x); });
    apply(+[](double x) { return static_cast<float>(x); });
  }

  void operator()(const Fill& fill) const {
    std::fill_n(slots_.at(fill.to), fill.count, fill.value);
  }

  void operator()(const Map& map) const {
    run_.kernels.map(map.mapping, slots_.at(map.x), slots_.at(map.y), slots_.at(map.to), map.count);
  }

  void operator()(const Reduce& reduce) const {
    const float* x = slots_.at(reduce.x);
    for (float& result : std::span(slots_.at(reduce.to), reduce.rows)) {
      result =
          reduce.takes_max ? largest_of(x, reduce.length) : sum_of(x, reduce.length, reduce.scale);
      x += reduce.length;
    }
  }

  void operator()(const MatMul& product) const {
    const Program::Matrix& matrix = run_.program.matrices[product.matrix];
    driver_.multiply({matrix,
                      slots_.matrices[product.matrix],
                      {slots_.at(product.x), matrix.shape.inputs, product.rows},
                      slots_.at(product.bias),
                      slots_.at(product.to),
                      slots_.threads,
                      slots_.descending});
  }

  void operator()(const Sweep& sweep) const {
    if (!driver_.run_sweep(run_.program, slots_, sweep)) run_stepwise_sweep(run_, driver_, sweep);
  }

 private:
  const HostRun& run_;
  const Bindings& slots_;
  Driver& driver_;
};

}  // namespace

void interpret(const HostRun& run, Driver& driver) {
  for (const Instruction& instruction : run.program.instructions)
    std::visit(Interpreter(run, driver), instruction);
}

}  // namespace torch_accel::pim
