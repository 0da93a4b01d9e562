// The two kernels that take their function as an argument.

#include <algorithm>
#include <numeric>

#include "engines/opencl/reduce.h"
#include "testing/formulas.h"
#include "testing/ops_cases.h"

namespace torch_accel::testing {
namespace {

namespace ops = opencl::ops;
using ops::Array;
using ops::Combine;
using ops::Function;
using ops::Term;
using ops::Type;
using ops::Typing;

bool takes(Typing typing, Type type) {
  if (type == Type::kFloat) return typing != Typing::kBits;
  return typing != Typing::kMath && typing != Typing::kFloating && typing != Typing::kInternalReal;
}

// `make` gives the values of each operand in turn.
void apply_every_function(OpsRig& rig, Type type, const std::function<Doubles(size_t)>& make) {
  std::vector<std::string> wrong;
  for (const ops::FunctionRow& row : ops::function_rows()) {
    if (!takes(row.typing, type)) continue;
    std::vector<Doubles> values;
    std::vector<Array> inputs;
    for (size_t i = 0; i < row.operands; ++i) {
      values.push_back(make(i));
      inputs.push_back(rig.array({std::ssize(values[i])}, values[i], type));
    }
    Doubles want;
    for (size_t at = 0; at < values[0].size(); ++at) {
      Doubles operands;
      for (const Doubles& each : values) operands.push_back(each[at]);
      want.push_back(applied(row.function, operands));
    }
    const Array result = rig.result(inputs[0].sizes, type);
    map(rig.runner, result, row.function, inputs);
    try {
      expect_values(row.name, result, want);
    } catch (const Mismatch& mismatch) {
      wrong.emplace_back(mismatch.what());
    }
  }
  expect(wrong.empty(), core::join(wrong, "\n"));
}

void apply_every_function_of_floats(OpsRig& rig) {
  apply_every_function(rig, Type::kFloat, [&](size_t operand) {
    Doubles values = rig.draw(203);
    if (operand == 0) std::ranges::copy(Doubles{NAN, INFINITY, -INFINITY}, values.begin());
    return values;
  });
}

// Their products need more than 32 bits.
void apply_every_function_of_longs(OpsRig& rig) {
  apply_every_function(rig, Type::kLong,
                       [&](size_t /*operand*/) { return rig.draw(203, 4099, 8); });
}

// OpenCL allows a division to be 2.5 units off in its last place, which a floor would show.
void exact_quotients(OpsRig& rig) {
  Doubles quotients;
  Doubles divisors;
  Doubles dividends;
  for (int quotient = -40; quotient <= 40; ++quotient) {
    for (int divisor = 1; divisor <= 200; ++divisor) {
      quotients.push_back(quotient);
      divisors.push_back(divisor);
      dividends.push_back(quotient * divisor);
    }
  }
  const graph::Shape sizes{std::ssize(quotients)};
  const Array result = rig.result(sizes);
  map(rig.runner, result, Function::div, {rig.array(sizes, dividends), rig.array(sizes, divisors)});
  expect_values("div", result, quotients, 0);
}

void every_type(OpsRig& rig) {
  for (int from = Type::kFloat; from <= Type::kBool; ++from) {
    for (int to = Type::kFloat; to <= Type::kBool; ++to) {
      Doubles values = rig.draw(37, 1);
      const bool has_bools = from == Type::kBool || to == Type::kBool;
      const bool has_chars = from == Type::kChar || to == Type::kChar;
      const bool has_bytes = from == Type::kByte || to == Type::kByte;
      for (double& value : values) {
        if (has_bytes) value = std::abs(9 * value) + (has_chars ? 0 : 100);
        if (has_bools) value = std::abs(std::fmod(value, 2));
      }
      const Array result = rig.result({37}, static_cast<Type>(to));
      copy(rig.runner, result, rig.array({37}, values, static_cast<Type>(from)));
      expect_values(core::concat("type ", from, " to ", to), result, values, 0);
    }
  }
}

void strides_broadcasts_and_lookups(OpsRig& rig) {
  const graph::Shape sizes{3, 5, 11};
  const Array a = rig.random({11, 3, 7}).permuted({1, 2, 0}).narrowed(1, 2, 5);
  const Array b = rig.random({5, 1}, Type::kHalf);
  const Array result = rig.result({3, 11, 5}).permuted({0, 2, 1});
  map(rig.runner, result, Function::addcmul,
      {a, b, Array::counter(11, 2, 3), Array::constant(0.5)});
  Doubles want = values_of(a);
  const Doubles factors = values_of(b, sizes);
  for (size_t i = 0; i < want.size(); ++i)
    want[i] += 0.5 * factors[i] * static_cast<double>(i % 11);
  expect_values("addcmul", result, want);

  const Array table = rig.random({6, 11});
  const Doubles rows{5, 0, 3, 3};
  const Array found = rig.result({4, 11});
  map(rig.runner, found, Function::copy, {table},
      ops::Lookup{0, rig.array({4, 1}, rows, Type::kLong)});
  want.clear();
  for (const double row : rows) {
    std::ranges::copy(values_of(table.narrowed(0, std::llround(row), 1)), std::back_inserter(want));
  }
  expect_values("a lookup", found, want);
}

double term_of(Term term, double a, double b, double c, double d) {
  switch (term) {
    case Term::kValue:
      return a;
    case Term::kMagnitude:
      return std::abs(a);
    case Term::kIsNonzero:
      return a != 0 ? 1 : 0;
    case Term::kIsNotFinite:
      return std::isfinite(a) ? 0 : 1;
    case Term::kProduct:
      return a * b;
    case Term::kGap:
      return (a - b) * c;
    case Term::kSquaredGap:
      return (a - b) * (a - b);
    case Term::kScaledSquaredGap:
      return (a - b) * c * (a - b) * c;
    case Term::kExpOfGap:
      return std::exp(a - b);
    case Term::kGapProduct:
      return (a - b) * c * d;
    case Term::kPlace:
      return a == b || std::isnan(a) ? c : INFINITY;
  }
  return NAN;
}

double combined(Combine combine, double total, double term) {
  if (combine == Combine::kSum) return total + term;
  return (combine == Combine::kLargest ? term > total : term < total) || std::isnan(term) ? term
                                                                                          : total;
}

// Along each axis of a matrix, since the lanes then lie either way.
void expect_reductions(OpsRig& rig, const ops::Reduction& reduction,
                       const std::vector<Array>& inputs) {
  const graph::Shape& shape = inputs[0].sizes;
  std::array<Doubles, 4> in;
  for (size_t i = 0; i < in.size(); ++i) in[i] = values_of(inputs[std::min(i, inputs.size() - 1)]);
  for (const size_t axis : {0, 1}) {
    graph::Shape sizes = shape;
    sizes[axis] = 1;
    Doubles want(shape[1 - axis]);
    for (int64_t i = 0; i < std::ssize(in[0]); ++i) {
      const std::array position{i / shape[1], i % shape[1]};
      const double term = term_of(reduction.term, in[0][i], in[1][i], in[2][i], in[3][i]);
      double& total = want[position[1 - axis]];
      total = position[axis] == 0 ? term : combined(reduction.combine, total, term);
    }
    for (double& total : want) {
      total /= reduction.divisor;
      if (reduction.finish == ops::Finish::kRoot) total = std::sqrt(total);
      if (reduction.finish == ops::Finish::kLogarithm) total = std::log(total);
    }
    const Array result = rig.result(sizes, inputs[0].type);
    reduce(rig.runner, result, reduction, inputs);
    expect_values(core::concat("term ", static_cast<int>(reduction.term), ", combination ",
                               static_cast<int>(reduction.combine), ", axis ", axis, " of ",
                               core::shape_text(shape)),
                  result, want);
  }
}

void every_reduction(OpsRig& rig) {
  const graph::Shape shape{13, 19};
  Doubles first = rig.draw(shape[0] * shape[1]);
  first[20] = NAN;
  const std::vector inputs{rig.array(shape, first), rig.random(shape), rig.random(shape),
                           rig.random(shape)};
  for (int term = Term::kValue; term <= Term::kPlace; ++term) {
    for (const Combine combine : {Combine::kSum, Combine::kLargest, Combine::kSmallest}) {
      expect_reductions(rig, {static_cast<Term>(term), combine}, inputs);
    }
  }
  for (const auto finish : {ops::Finish::kRoot, ops::Finish::kLogarithm}) {
    expect_reductions(rig, {.term = Term::kMagnitude, .divisor = 3, .finish = finish}, inputs);
  }
}

void reductions_in_parts(OpsRig& rig) {
  for (const Type type : {Type::kFloat, Type::kLong}) {
    for (const graph::Shape& shape : {graph::Shape{3, 20011}, {5003, 9}}) {
      const double step = type == Type::kLong ? 0x1p33 + 1 : 0.25;
      const Array input = rig.array(shape, rig.draw(shape[0] * shape[1], step), type);
      for (const Combine combine : {Combine::kSum, Combine::kLargest}) {
        expect_reductions(rig, {.combine = combine}, {input});
      }
    }
  }
}

}  // namespace

std::span<const OpsCase> elementwise_cases() {
  static constexpr auto kCases = std::to_array<OpsCase>({
      {"every function of floats", apply_every_function_of_floats},
      {"every function of longs", apply_every_function_of_longs},
      {"exact quotients", exact_quotients},
      {"every type", every_type},
      {"strides, broadcasts and lookups", strides_broadcasts_and_lookups},
      {"every reduction", every_reduction},
      {"reductions in parts", reductions_in_parts},
  });
  return kCases;
}

}  // namespace torch_accel::testing
