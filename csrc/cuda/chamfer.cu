#include "../chamfer.h"
#include "launch.cuh"

namespace densedet {
namespace {

// A warp's threads read the same point of `b` at once, which the cache broadcasts.
template <typename R>
__global__ void forward_kernel(const R* __restrict__ a, const R* __restrict__ b, int64_t count,
                               int64_t n, int64_t m, R* distance, int32_t* nearest) {
  FOR_EACH_THREAD(p, count) {
    const R x = a[2 * p], y = a[2 * p + 1], *set = b + 2 * (p / n) * m;
    R least = INFINITY;
    int64_t index = 0;
#pragma unroll 8
    for (int64_t j = 0; j < m; ++j) {
      const R squared = squared_length(x - set[2 * j], y - set[2 * j + 1]);
      if (squared < least) least = squared, index = j;
    }
    nearest[p] = static_cast<int32_t>(index);
    distance[p] = distance_between(a + 2 * p, set + 2 * index);
  }
}

template <typename R>
__global__ void backward_kernel(const R* grad, const R* a, const R* b, const int32_t* nearest,
                                int64_t count, int64_t n, int64_t m, R* grad_a, R* grad_b) {
  FOR_EACH_THREAD(p, count) {
    const int64_t q = p / n * m + nearest[p];
    distance_backward(grad[p], a + 2 * p, b + 2 * q, grad_a + 2 * p);
    for (int k = 0; k < 2; ++k) atomicAdd(grad_b + 2 * q + k, -grad_a[2 * p + k]);
  }
}

std::tuple<Tensor, Tensor> chamfer(Tensor a, Tensor b) {
  a = contiguous(a), b = contiguous(b);
  const Tensor distance = new_empty(a, {a.size(0), a.size(1)});
  const Tensor nearest = new_empty(a, distance.sizes(), ScalarType::Int);
  dispatch_real(a, [&](auto zero) {
    using R = decltype(zero);
    launch(forward_kernel<R>, a, nearest.numel(), in<R>(a), in<R>(b), nearest.numel(), a.size(1),
           b.size(1), out<R>(distance), out<int32_t>(nearest));
  });
  return {distance, nearest};
}

std::tuple<Tensor, Tensor> chamfer_backward(Tensor grad, Tensor a, Tensor b, Tensor nearest) {
  grad = contiguous(grad), a = contiguous(a), b = contiguous(b), nearest = contiguous(nearest);
  const Tensor grad_a = new_empty(a, a.sizes()), grad_b = new_zeros(b, b.sizes());
  dispatch_real(a, [&](auto zero) {
    using R = decltype(zero);
    launch(backward_kernel<R>, a, nearest.numel(), in<R>(grad), in<R>(a), in<R>(b),
           in<int32_t>(nearest), nearest.numel(), a.size(1), b.size(1), out<R>(grad_a),
           out<R>(grad_b));
  });
  return {grad_a, grad_b};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CUDA, m) {
  m.impl("chamfer", TORCH_BOX(&chamfer));
  m.impl("chamfer_backward", TORCH_BOX(&chamfer_backward));
}

}  // namespace densedet
