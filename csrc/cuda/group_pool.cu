#include "../group_pool.h"
#include "sampling.cuh"

namespace densedet {
namespace {

// A lane keeps this many channels in registers, so that a point's corners are found once for all.
constexpr int kChannelsPerLane = 8;

// A warp for each group of each set.
template <typename Value, typename R = Real<Value>>
__global__ void forward_kernel(PointSets<Value> sets, Groups groups, Value* pooled,
                               int16_t* winners) {
  FOR_EACH_WARP(slot, sets.num_sets * groups.count) {
    const int64_t s = slot / groups.count, group = slot % groups.count, first = groups.begin(group);
    CUDA_KERNEL_ASSERT(sets.map_fits(s));
    for (int64_t base = lane(); base < sets.channels; base += kWarp * kChannelsPerLane) {
      R best[kChannelsPerLane] = {};
      int winner[kChannelsPerLane] = {};
      for (int i = 0; first + i < groups.end(group); ++i) {
        const Corners<R> corners = sets.corners(s, first + i);
#pragma unroll
        for (int k = 0; k < kChannelsPerLane; ++k) {
          if (base + k * kWarp >= sets.channels) break;
          const R value = corners.sample(sets.cells + base + k * kWarp);
          if (i == 0 || value > best[k] || value != value) best[k] = value, winner[k] = i;
        }
      }
#pragma unroll
      for (int k = 0; k < kChannelsPerLane; ++k) {
        if (base + k * kWarp >= sets.channels) break;
        const int64_t at = slot * sets.channels + base + k * kWarp;
        pooled[at] = static_cast<Value>(best[k]);
        if (!groups.are_single_points()) winners[at] = static_cast<int16_t>(winner[k]);
      }
    }
  }
}

template <typename Value, typename R = Real<Value>>
__global__ void backward_kernel(PointSets<Value> sets, Groups groups, const Value* grad,
                                const int16_t* winners, R* grad_cells, R* grad_points) {
  FOR_EACH_WARP(slot, sets.num_sets * groups.count) {
    const int64_t s = slot / groups.count, group = slot % groups.count, first = groups.begin(group);
    for (int64_t i = first; i < groups.end(group); ++i) {
      SampleGradient<R> gradient{sets.corners(s, i)};
      for (int64_t c = lane(); c < sets.channels; c += kWarp) {
        const int64_t at = slot * sets.channels + c;
        if (groups.are_single_points() || winners[at] == i - first) {
          gradient.add_channel(c, static_cast<R>(grad[at]), sets.cells, grad_cells);
        }
      }
      gradient.write(grad_points + 2 * (s * sets.n + i));
    }
  }
}

std::tuple<Tensor, Tensor> group_pool(Tensor cells, Tensor maps, Tensor points, int64_t count) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  const Groups groups(count, points.size(1));
  const auto results = new_pooled(cells, points, groups);
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    launch(forward_kernel<Value>, cells, points.size(0) * count * kWarp,
           PointSets<Value>(cells, maps, points), groups, out<Value>(std::get<0>(results)),
           out<int16_t>(std::get<1>(results)));
  });
  return results;
}

std::tuple<Tensor, Tensor> group_pool_backward(Tensor grad, Tensor cells, Tensor maps,
                                               Tensor points, Tensor winners) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  grad = contiguous(grad), winners = contiguous(winners);
  const Groups groups(grad.size(1), points.size(1));
  const Tensor grad_cells = new_zeros(points, cells.sizes());
  const Tensor grad_points = new_empty(points, points.sizes());
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    launch(backward_kernel<Value>, cells, points.size(0) * groups.count * kWarp,
           PointSets<Value>(cells, maps, points), groups, in<Value>(grad), in<int16_t>(winners),
           out<R>(grad_cells), out<R>(grad_points));
  });
  return {grad_cells, grad_points};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CUDA, m) {
  m.impl("group_pool", TORCH_BOX(&group_pool));
  m.impl("group_pool_backward", TORCH_BOX(&group_pool_backward));
}

}  // namespace densedet
