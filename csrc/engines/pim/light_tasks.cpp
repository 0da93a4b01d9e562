#include "engines/pim/light_tasks.h"

namespace torch_accel::pim {
namespace {

using graph::Type;

Extent extent_of_walk(const Axes& axes) {
  return {places_in(std::span(axes).first(axes.size() - 1)), axes.back().size, true};
}

// Calls `visit` with the offsets of each run of rows that are evenly spaced, and their count.
template <typename Visit>
void for_each_block(const Axes& axes, Range rows, Range columns, const Visit& visit) {
  const Axis& inner = axes.back();
  const int64_t run = axes[axes.size() - 2].size;
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t count = std::min(row == 0 ? run : run - row % run, rows.end - row);
    const Axis at = offsets_at(std::span(axes).first(axes.size() - 1), row);
    visit(Axis{count, at.to_stride + columns.begin * inner.to_stride,
               at.x_stride + columns.begin * inner.x_stride,
               at.y_stride + columns.begin * inner.y_stride});
    row += count;
  }
}

template <typename From, typename To>
void cast_row(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t count) {
  const auto* x = static_cast<const From*>(from);
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    static_cast<To*>(to)[i * to_stride] = static_cast<To>(x[i * from_stride]);
}

void copy_row(const void* from, void* to, int64_t count, const Axis& strides, int64_t bytes) {
  if (strides.x_stride == 1 && strides.to_stride == 1) {
    std::memcpy(to, from, count * bytes);
  } else {
    (bytes == 2 ? cast_row<uint16_t, uint16_t> : cast_row<float, float>)(from, strides.x_stride, to,
                                                                         strides.to_stride, count);
  }
}

// Through floats, a piece at a time.
void convert_row(const HostKernels& kernels, const Copy& copy, const std::byte* from, std::byte* to,
                 int64_t length) {
  constexpr int64_t kPiece = 256;
  const Axis& inner = copy.axes.back();
  float wide[kPiece];
  float narrow[kPiece];
  for (int64_t first = 0; first < length; first += kPiece) {
    const int64_t count = std::min(kPiece, length - first);
    const std::byte* x = from + first * inner.x_stride * bytes_of(copy.x_type);
    std::byte* y = to + first * inner.to_stride * bytes_of(copy.to_type);
    if (is_float(copy.x_type)) {
      kernels.widen[static_cast<size_t>(copy.x_type)]({x, 0, inner.x_stride}, {wide, 0, 1, count});
    } else if (copy.x_type == Type::kBool) {
      for (int64_t i = 0; i < count; ++i) wide[i] = x[i * inner.x_stride] != std::byte{0} ? 1 : 0;
    } else {
      (copy.x_type == Type::kInt64 ? cast_row<int64_t, float>
                                   : cast_row<double, float>)(x, inner.x_stride, wide, 1, count);
    }
    if (copy.to_type == Type::kBool) {
      cast_row<float, bool>(wide, 1, y, inner.to_stride, count);
    } else {
      kernels.narrow[static_cast<size_t>(copy.to_type)](wide, count, narrow);
      copy_row(narrow, y, count, {count, inner.to_stride, 1, 0}, bytes_of(copy.to_type));
    }
  }
}

}  // namespace

Extent extent_of(const Copy& copy) { return extent_of_walk(copy.axes); }
Extent extent_of(const Map& map) { return extent_of_walk(map.axes); }

void run_light(const HostRun& run, const Copy& copy, Range rows, Range columns) {
  const Axis& inner = copy.axes.back();
  const Axis& outer = copy.axes[copy.axes.size() - 2];
  for_each_block(copy.axes, rows, columns, [&](const Axis& at) {
    const auto* x = run.bindings.at<std::byte>(copy.x.plus(at.x_stride, copy.x_type));
    auto* to = run.bindings.at<std::byte>(copy.to.plus(at.to_stride, copy.to_type));
    if (copy.to_type == Type::kFloat32 && is_float(copy.x_type) && inner.to_stride == 1) {
      return run.kernels.widen[static_cast<size_t>(copy.x_type)](
          {x, outer.x_stride, inner.x_stride},
          {reinterpret_cast<float*>(to), outer.to_stride, at.size, columns.size()});
    }
    for (int64_t row = 0; row < at.size; ++row) {
      const std::byte* from = x + row * outer.x_stride * bytes_of(copy.x_type);
      std::byte* into = to + row * outer.to_stride * bytes_of(copy.to_type);
      if (copy.x_type == copy.to_type) {
        copy_row(from, into, columns.size(), inner, bytes_of(copy.x_type));
      } else {
        convert_row(run.kernels, copy, from, into, columns.size());
      }
    }
  });
}

void run_light(const HostRun& run, const Fill& fill, Range /*rows*/, Range columns) {
  std::fill_n(run.bindings.at(fill.to) + columns.begin, columns.size(), fill.value);
}

void run_light(const HostRun& run, const Map& map, Range rows, Range columns) {
  const Axis& inner = map.axes.back();
  const Axis& outer = map.axes[map.axes.size() - 2];
  const Bindings& slots = run.bindings;
  for_each_block(map.axes, rows, columns, [&](const Axis& at) {
    run.kernels.map(map.mapping, {slots.at(map.x) + at.x_stride, outer.x_stride, inner.x_stride},
                    {slots.at(map.y) + at.y_stride, outer.y_stride, inner.y_stride},
                    {slots.at(map.to) + at.to_stride, outer.to_stride, at.size, columns.size()});
  });
}

void run_light(const HostRun& run, const Reduce& reduce, Range rows, Range /*columns*/) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = run.bindings.at(reduce.x) + row * reduce.length;
    run.bindings.at(reduce.to)[row] =
        reduce.takes_max ? run.kernels.largest(x, reduce.length)
                         : static_cast<float>(run.kernels.sum(x, reduce.length) * reduce.scale);
  }
}

void run_light(const HostRun& run, const Normalize& norm, Range rows, Range /*columns*/) {
  const Bindings& slots = run.bindings;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t first = row * norm.params.length;
    run.kernels.normalize(slots.at(norm.x) + first, slots.at(norm.weight), slots.at(norm.bias),
                          norm.params, slots.at(norm.to) + first);
  }
}

void run_light(const HostRun& run, const Softmax& softmax, Range rows, Range /*columns*/) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t first = row * softmax.length;
    run.kernels.softmax(run.bindings.at(softmax.x) + first, softmax.length, softmax.logarithmic,
                        run.bindings.at(softmax.to) + first);
  }
}

void run_light(const HostRun& run, const Gather& gather, Range rows, Range /*columns*/) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t index =
        run.bindings.at<int64_t>(gather.indices.plus(row * gather.index_stride, Type::kInt64))[0];
    run.kernels.widen[static_cast<size_t>(gather.type)](
        {run.bindings.at<void>(gather.table.plus(index * gather.row_stride, gather.type)), 0,
         gather.column_stride},
        {run.bindings.at(gather.to) + row * gather.length, 0, 1, gather.length});
  }
}

}  // namespace torch_accel::pim
