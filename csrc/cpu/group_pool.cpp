#include "../group_pool.h"

#include <vector>

#include "sampling.h"

namespace densedet {
namespace {

template <typename Value>
struct GroupPool {
  using R = Real<Value>;
  PointSets<Value> sets;
  Groups groups;

  // `slot` counts the groups of all sets.
  DENSEDET_VECTORIZED void forward(int64_t begin, int64_t end, Value* pooled,
                                   int16_t* winners) const {
    const int64_t channels = sets.channels;
    const Value* cells = sets.cells;
    std::vector<R> best_buffer(channels);
    std::vector<int32_t> winner_buffer(channels);
    R* best = best_buffer.data();
    int32_t* winner = winner_buffer.data();
    for (int64_t slot = begin; slot < end; ++slot) {
      const int64_t s = slot / groups.count, group = slot % groups.count;
      const int64_t first = groups.begin(group);
      const Corners<R> around_first = sets.corners(s, first);
      if (groups.are_single_points()) {
        Value* to = pooled + slot * channels;
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) to[c] = around_first.sample(cells + c);
        continue;
      }
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        best[c] = around_first.sample(cells + c);
        winner[c] = 0;
      }
      for (int32_t i = 1; first + i < groups.end(group); ++i) {
        const Corners<R> corners = sets.corners(s, first + i);
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) {
          const R value = corners.sample(cells + c), most = best[c];
          // Maxima and not selects, which would become masked stores. A NaN wins and stays.
          const int32_t candidate = (value > most) | (value != value) ? i : 0;
          winner[c] = candidate > winner[c] ? candidate : winner[c];
          best[c] = (value > most ? value : most) + (value != value ? value : 0);
        }
      }
      std::copy_n(best, channels, pooled + slot * channels);
      std::copy_n(winner, channels, winners + slot * channels);
    }
  }

  // Channels [begin, end) of a group's gradient, zeroed where its point `i` didn't win.
  DENSEDET_INLINE void share_of_point(const Value* grad, const int16_t* winners, int64_t slot,
                                      int16_t i, int64_t begin, int64_t end, R* share) const {
    grad += slot * sets.channels;
    if (groups.are_single_points()) {
#pragma omp simd
      for (int64_t c = begin; c < end; ++c) share[c] = static_cast<R>(grad[c]);
      return;
    }
    winners += slot * sets.channels;
#pragma omp simd
    for (int64_t c = begin; c < end; ++c) {
      const R value = static_cast<R>(grad[c]);
      share[c] = winners[c] == i ? value : 0;
    }
  }

  DENSEDET_VECTORIZED void backward_cells(int64_t begin, int64_t end, const Value* grad,
                                          const int16_t* winners, R* grad_cells) const {
    std::vector<R> share(sets.channels);
    for (int64_t slot = 0; slot < sets.num_sets * groups.count; ++slot) {
      const int64_t s = slot / groups.count, group = slot % groups.count;
      for (int64_t first = groups.begin(group), i = first; i < groups.end(group); ++i) {
        share_of_point(grad, winners, slot, i - first, begin, end, share.data());
        add_to_cells(sets.corners(s, i), share.data(), begin, end, grad_cells);
      }
    }
  }

  DENSEDET_VECTORIZED void backward_points(int64_t begin, int64_t end, const Value* grad,
                                           const int16_t* winners, R* grad_points) const {
    std::vector<R> share(sets.channels);
    for (int64_t slot = begin; slot < end; ++slot) {
      const int64_t s = slot / groups.count, group = slot % groups.count;
      for (int64_t first = groups.begin(group), i = first; i < groups.end(group); ++i) {
        share_of_point(grad, winners, slot, i - first, 0, sets.channels, share.data());
        write_point_gradient(sets.corners(s, i), share.data(), sets,
                             grad_points + 2 * (s * sets.n + i));
      }
    }
  }
};

std::tuple<Tensor, Tensor> group_pool(Tensor cells, Tensor maps, Tensor points, int64_t count) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  const Groups groups(count, points.size(1));
  const auto results = new_pooled(cells, points, groups);
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    const GroupPool<Value> op{{cells, maps, points}, groups};
    check_maps(op.sets);
    parallel(points.size(0) * count, groups.size * cells.size(1), [&](int64_t begin, int64_t end) {
      op.forward(begin, end, out<Value>(std::get<0>(results)), out<int16_t>(std::get<1>(results)));
    });
  });
  return results;
}

std::tuple<Tensor, Tensor> group_pool_backward(Tensor grad, Tensor cells, Tensor maps,
                                               Tensor points, Tensor winners) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  grad = contiguous(grad), winners = contiguous(winners);
  const Groups groups(grad.size(1), points.size(1));
  const int64_t num_sets = points.size(0), channels = cells.size(1);
  const Tensor grad_cells = new_zeros(points, cells.sizes());
  const Tensor grad_points = new_empty(points, points.sizes());
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    const GroupPool<Value> op{{cells, maps, points}, groups};
    const Value* grads = in<Value>(grad);
    parallel_channels(channels, num_sets * groups.n, [&](int64_t begin, int64_t end) {
      op.backward_cells(begin, end, grads, in<int16_t>(winners), out<R>(grad_cells));
    });
    parallel(num_sets * groups.count, groups.size * channels, [&](int64_t begin, int64_t end) {
      op.backward_points(begin, end, grads, in<int16_t>(winners), out<R>(grad_points));
    });
  });
  return {grad_cells, grad_points};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("group_pool", TORCH_BOX(&group_pool));
  m.impl("group_pool_backward", TORCH_BOX(&group_pool_backward));
}

}  // namespace densedet
