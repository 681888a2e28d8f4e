// One point's share of sample_fields, for both devices.
#pragma once

#include "bilinear.h"

namespace densedet {

// Fields are read in place through their strides: a copy would cost more than the sampling.
template <typename Value>
struct Fields {
  using R = Real<Value>;
  const Value* values;  // (B, n * D, H, W)
  const R* points;      // (B, L, n, 2), contiguous
  int64_t stride[4], height, width, sets, n, depth, num_points;

  Fields(const Tensor& fields, const Tensor& points)
      : values(in<Value>(fields)),
        points(in<R>(points)),
        stride{fields.stride(0), fields.stride(1), fields.stride(2), fields.stride(3)},
        height(fields.size(2)),
        width(fields.size(3)),
        sets(points.size(1)),
        n(points.size(2)),
        depth(fields.size(1) / n),
        num_points(points.numel() / 2) {}

  // `p` counts the points of all sets.
  DENSEDET_INLINE Corners<R> corners(int64_t p) const {
    const int64_t start = p / (sets * n) * stride[0] + p % n * depth * stride[1];
    return Corners<R>(points + 2 * p, start, height, width, stride[2], stride[3]);
  }

  DENSEDET_INLINE void forward(int64_t p, R* samples) const {
    const Corners<R> around = corners(p);
    for (int64_t d = 0; d < depth; ++d) {
      samples[p * depth + d] = around.sample(values + d * stride[1]);
    }
  }

  // `grad_fields` is contiguous, and `add(address, value)` accumulates into it.
  template <typename Add>
  DENSEDET_INLINE void backward(int64_t p, const R* grad, R* grad_fields, R* grad_points,
                                const Add& add) const {
    const int64_t plane = height * width, field = p / (sets * n) * n + p % n;
    const Corners<R> from = corners(p);
    const Corners<R> to(points + 2 * p, field * depth * plane, height, width, width, 1);
    R by_x = 0, by_y = 0;
    for (int64_t d = 0; d < depth; ++d) {
      const R g = grad[p * depth + d];
      by_x += g * from.mix(from.by_x, values + d * stride[1]);
      by_y += g * from.mix(from.by_y, values + d * stride[1]);
      for (int k = 0; k < 4; ++k) add(grad_fields + d * plane + to.at[k], g * to.weight[k]);
    }
    grad_points[2 * p] = by_x;
    grad_points[2 * p + 1] = by_y;
  }
};

inline Tensor new_samples(const Tensor& fields, const Tensor& points) {
  const int64_t n = points.size(2);
  return new_empty(points, {points.size(0), points.size(1), n, fields.size(1) / n});
}

}  // namespace densedet
