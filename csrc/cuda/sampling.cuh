// One lane's part in the backward pass of a bilinear sample that a warp shares.
#pragma once

#include "../bilinear.h"
#include "launch.cuh"

namespace densedet {

template <typename R>
struct SampleGradient {
  Corners<R> corners;
  R by_x = 0, by_y = 0;

  template <typename Value>
  __device__ void add_channel(int64_t c, R grad, const Value* cells, R* grad_cells) {
    for (int k = 0; k < 4; ++k) atomicAdd(grad_cells + corners.at[k] + c, grad * corners.weight[k]);
    by_x += grad * corners.mix(corners.by_x, cells + c);
    by_y += grad * corners.mix(corners.by_y, cells + c);
  }

  // Every lane must call this.
  __device__ void write(R* grad_point) const {
    const R x = warp_sum(by_x), y = warp_sum(by_y);
    if (lane() == 0) grad_point[0] = x, grad_point[1] = y;
  }
};

}  // namespace densedet
