#include "torch/device/opencl_ops/call.h"

#include "core/text.h"
#include "torch/device/allocator.h"

namespace torch_accel::device::opencl_ops {
namespace {

using ops::Type;

Type type_of(c10::ScalarType dtype) {
  constexpr std::array kDtypes{at::kFloat, at::kHalf, at::kBFloat16, at::kLong, at::kInt,
                               at::kShort, at::kChar, at::kByte,     at::kBool};
  const auto* found = std::ranges::find(kDtypes, dtype);
  if (found == kDtypes.end()) throw ops::Unable(core::concat("it has no kernels for ", dtype));
  return static_cast<Type>(found - kDtypes.begin());
}

void require_countable(c10::IntArrayRef sizes) {
  double elements = 1;
  for (const int64_t size : sizes) elements *= static_cast<double>(size);
  require(elements > 0, "a tensor is empty");
  require(elements <= ops::kMostElements, "a tensor has 2^31 elements or more");
}

}  // namespace

bool Call::has(size_t index) const {
  return !arguments[index].isNone() && (!arguments[index].isTensor() || tensor(index).defined());
}

Array Call::array(const at::Tensor& tensor) const {
  require(tensor.defined() && tensor.device() == device, "an operand is on another device");
  require(!tensor.is_nested() && !tensor.is_conj() && !tensor.is_neg(),
          "an operand is no plain dense tensor");
  const Type type = type_of(tensor.scalar_type());
  require_countable(tensor.sizes());
  core::Memory* memory = runtime::memory_behind(tensor);
  require(memory != nullptr && memory->device() == device.index(), "an operand has foreign memory");
  const int64_t start = static_cast<const std::byte*>(tensor.const_data_ptr()) - memory->address();
  const int64_t item = tensor.element_size();
  Array view{type, tensor.sizes().vec(), tensor.strides().vec(), start / item,
             std::shared_ptr<core::Memory>(std::shared_ptr<void>(), memory)};
  const int64_t end = view.offset + view.extent();
  require(start % item == 0 && end * item <= static_cast<int64_t>(memory->bytes()),
          "an operand does not lie within its storage");
  require(end <= ops::kMostElements, "a tensor has 2^31 elements or more");
  runner.require_room(static_cast<int64_t>(memory->bytes()));
  return view;
}

Array Call::reals(size_t index, std::optional<Type> type) const {
  Array view = array(index);
  require(ops::is_real(view.type), "it takes only floating tensors for this op");
  require(type.value_or(view.type) == view.type, "the operands' types differ");
  return view;
}

Array Call::target(const at::Tensor& tensor) const {
  Array view = array(tensor);
  require(view.is_spread(), "the result's elements may share memory");
  return view;
}

Array Call::number(const c10::IValue& value) const {
  if (!value.isTensor()) return Array::constant(value.toDouble());
  const at::Tensor& tensor = value.toTensor();
  require(tensor.numel() == 1, "a tensor should have one element");
  if (tensor.is_cpu()) return Array::constant(tensor.item().toDouble());
  return array(tensor).reshaped({});
}

Result Call::make(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::MemoryFormat format) const {
  require_countable(sizes);
  const at::Tensor tensor = make_blank(sizes, dtype, format);
  return {tensor, array(tensor)};
}

Result Call::make_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                          c10::ScalarType dtype) const {
  require_countable(sizes);
  const at::Tensor tensor = make_blank(sizes, dtype, strides);
  return {tensor, array(tensor)};
}

Result Call::make_like(std::span<const Array> operands, c10::ScalarType dtype) const {
  Shape shape;
  std::vector<graph::Value> values;
  std::vector<const graph::Value*> pointers;
  values.reserve(operands.size());
  for (const Array& operand : operands) {
    shape = ops::broadcast(shape, operand.sizes);
    if (operand.rank() > 0)
      pointers.push_back(&values.emplace_back(operand.sizes, operand.strides));
  }
  require_countable(shape);
  return make_strided(shape, graph::elementwise_strides(shape, pointers), dtype);
}

Array constant_for(const c10::Scalar& scalar, c10::ScalarType dtype) {
  constexpr const char* kOutOfRange = "a scalar does not fit the tensor's type";
  require(!scalar.isComplex() && !scalar.isSymbolic() && scalar.type() != at::kUInt64, kOutOfRange);
  const Type type = type_of(dtype);
  if (type == Type::kBool) return Array::constant(static_cast<int64_t>(scalar.toBool()));
  constexpr std::array<double, 8> kLargest{0x1.fffffep127, 65504,  0x1.fep127, 0x1p63,
                                           0x1p31 - 1,     32'767, 127,        255};
  const double largest = kLargest.at(type);
  const double value = scalar.toDouble();
  if (ops::is_real(type)) {
    require(!std::isfinite(value) || std::abs(value) <= largest, kOutOfRange);
    return Array::constant(value);
  }
  require(value <= largest && value >= (type == Type::kByte ? 0 : -largest - 1) &&
              (!scalar.isFloatingPoint() || (value == std::trunc(value) && value < 0x1p63)),
          kOutOfRange);
  return Array::constant(scalar.toLong());
}

int64_t axis_of(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "an axis is out of range");
  return axis < 0 ? axis + rank : axis;
}

}  // namespace torch_accel::device::opencl_ops
