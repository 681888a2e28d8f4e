#include "../sample_fields.h"
#include "launch.cuh"

namespace densedet {
namespace {

template <typename Value, typename R = Real<Value>>
__global__ void forward_kernel(Fields<Value> op, R* samples) {
  FOR_EACH_THREAD(p, op.num_points) op.forward(p, samples);
}

template <typename Value, typename R = Real<Value>>
__global__ void backward_kernel(Fields<Value> op, const R* grad, R* grad_fields, R* grad_points) {
  FOR_EACH_THREAD(p, op.num_points) {
    op.backward(p, grad, grad_fields, grad_points, [](R* sum, R value) { atomicAdd(sum, value); });
  }
}

Tensor sample_fields(Tensor fields, Tensor points) {
  points = contiguous(points);
  const Tensor samples = new_samples(fields, points);
  dispatch_value(fields, [&](auto zero) {
    using Value = decltype(zero);
    const Fields<Value> op(fields, points);
    launch(forward_kernel<Value>, fields, op.num_points, op, out<Real<Value>>(samples));
  });
  return samples;
}

std::tuple<Tensor, Tensor> sample_fields_backward(Tensor grad, Tensor fields, Tensor points) {
  grad = contiguous(grad), points = contiguous(points);
  const Tensor grad_fields = new_zeros(points, fields.sizes());
  const Tensor grad_points = new_empty(points, points.sizes());
  dispatch_value(fields, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    const Fields<Value> op(fields, points);
    launch(backward_kernel<Value>, fields, op.num_points, op, in<R>(grad), out<R>(grad_fields),
           out<R>(grad_points));
  });
  return {grad_fields, grad_points};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CUDA, m) {
  m.impl("sample_fields", TORCH_BOX(&sample_fields));
  m.impl("sample_fields_backward", TORCH_BOX(&sample_fields_backward));
}

}  // namespace densedet
