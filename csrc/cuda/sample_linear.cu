#include "../sample_linear.h"
#include "sampling.cuh"

namespace densedet {
namespace {

// A warp for each point.
template <typename Value, typename R = Real<Value>>
__global__ void forward_kernel(PointSets<Value> sets, FieldWeights<R> fields, R* result) {
  FOR_EACH_WARP(p, sets.num_sets * sets.n) {
    CUDA_KERNEL_ASSERT(sets.map_fits(p / sets.n) && fields.field_exists(p));
    const Corners<R> corners = sets.corners(p / sets.n, p % sets.n);
    for (int64_t d = 0; d < fields.depth; ++d) {
      const R* weight = fields.weight + fields.offset(p, d);
      R sum = 0;
      for (int64_t c = lane(); c < sets.channels; c += kWarp) {
        sum += weight[c] * corners.sample(sets.cells + c);
      }
      sum = warp_sum(sum);
      if (lane() == 0) result[p * fields.depth + d] = sum;
    }
  }
}

template <typename Value, typename R = Real<Value>>
__global__ void backward_kernel(PointSets<Value> sets, FieldWeights<R> fields, const R* grad,
                                R* grad_cells, R* grad_points, R* grad_weight) {
  FOR_EACH_WARP(p, sets.num_sets * sets.n) {
    SampleGradient<R> gradient{sets.corners(p / sets.n, p % sets.n)};
    for (int64_t c = lane(); c < sets.channels; c += kWarp) {
      const R feature = gradient.corners.sample(sets.cells + c);
      R grad_feature = 0;
      for (int64_t d = 0; d < fields.depth; ++d) {
        const R g = grad[p * fields.depth + d];
        grad_feature += g * fields.weight[fields.offset(p, d) + c];
        atomicAdd(grad_weight + fields.offset(p, d) + c, g * feature);
      }
      gradient.add_channel(c, grad_feature, sets.cells, grad_cells);
    }
    gradient.write(grad_points + 2 * p);
  }
}

Tensor sample_linear(Tensor cells, Tensor maps, Tensor points, Tensor weight, Tensor field) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  weight = contiguous(weight), field = contiguous(field);
  const Tensor result = new_empty(points, {points.size(0), points.size(1), weight.size(1)});
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    launch(forward_kernel<Value>, cells, field.numel() * kWarp,
           PointSets<Value>(cells, maps, points), FieldWeights<R>(weight, field), out<R>(result));
  });
  return result;
}

std::tuple<Tensor, Tensor, Tensor> sample_linear_backward(Tensor grad, Tensor cells, Tensor maps,
                                                          Tensor points, Tensor weight,
                                                          Tensor field) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  grad = contiguous(grad), weight = contiguous(weight), field = contiguous(field);
  const Tensor grad_cells = new_zeros(points, cells.sizes());
  const Tensor grad_points = new_empty(points, points.sizes());
  const Tensor grad_weight = new_zeros(weight, weight.sizes());
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    launch(backward_kernel<Value>, cells, field.numel() * kWarp,
           PointSets<Value>(cells, maps, points), FieldWeights<R>(weight, field), in<R>(grad),
           out<R>(grad_cells), out<R>(grad_points), out<R>(grad_weight));
  });
  return {grad_cells, grad_points, grad_weight};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CUDA, m) {
  m.impl("sample_linear", TORCH_BOX(&sample_linear));
  m.impl("sample_linear_backward", TORCH_BOX(&sample_linear_backward));
}

}  // namespace densedet
