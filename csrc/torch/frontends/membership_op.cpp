// `isin` over a vocabulary, which a decoder's loop calls for each token. Stock's kernel sorts it or
// makes several calls an element, and can take as long as the token's layers.

#include <ATen/EmptyTensor.h>
#include <ATen/ops/isin_cpu_dispatch.h>

#include <span>

#include "core/settings.h"
#include "torch/frontends/eager_ops.h"
#include "torch/runtime/library.h"

namespace torch_accel::frontends {
namespace {

using at::Tensor;

constexpr int64_t kLeastElements = 1024;

bool is_list_of_ints(const Tensor& x) {
  return x.is_cpu() && x.scalar_type() == at::kLong && x.is_contiguous() && x.numel() > 0;
}

std::span<const int64_t> ints_of(const Tensor& x) {
  return {x.const_data_ptr<int64_t>(), static_cast<size_t>(x.numel())};
}

Tensor isin(const Tensor& elements, const Tensor& members, bool assume_unique, bool invert) {
  const auto stock = [&] { return at::cpu::isin(elements, members, assume_unique, invert); };
  if (!core::settings().cpu_tensors || assume_unique || elements.numel() < kLeastElements ||
      !is_list_of_ints(elements) || !is_list_of_ints(members)) {
    return stock();
  }
  // A copy, since another thread's write to them must not lead outside the table.
  const std::vector<int64_t> wanted(ints_of(members).begin(), ints_of(members).end());
  const auto [least, most] = std::ranges::minmax(wanted);
  const auto place_of = [first = static_cast<uint64_t>(least)](int64_t x) {
    return static_cast<uint64_t>(x) - first;
  };
  if (place_of(most) / 8 > static_cast<uint64_t>(elements.numel())) return stock();

  // Its last entry stands for all that is out of range.
  std::vector<uint8_t> table(place_of(most) + 2, static_cast<uint8_t>(invert));
  for (const int64_t member : wanted) table[place_of(member)] = static_cast<uint8_t>(!invert);
  Tensor result = at::detail::empty_cpu(elements.sizes(), at::kBool);
  std::ranges::transform(ints_of(elements), result.mutable_data_ptr<bool>(), [&](int64_t x) {
    return table[std::min<uint64_t>(place_of(x), table.size() - 1)] != 0;
  });
  return result;
}

}  // namespace

void install_membership_op() {
  const runtime::QuietOverrides quiet;
  runtime::kernels_for(c10::DispatchKey::CPU).impl("isin.Tensor_Tensor", TORCH_FN(isin));
}

}  // namespace torch_accel::frontends
