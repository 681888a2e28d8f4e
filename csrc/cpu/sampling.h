// The channel loops of bilinear sampling's backward pass.
#pragma once

#include "../bilinear.h"
#include "parallel.h"

namespace densedet {

template <typename Value>
void check_maps(const PointSets<Value>& sets) {
  for (int64_t s = 0; s < sets.num_sets; ++s) {
    STD_TORCH_CHECK(sets.map_fits(s), "The map of point set ", s, " lies outside the ",
                    sets.num_cells, " cells.");
  }
}

// Spreads channels [begin, end) of a sample's gradient over its four cells.
template <typename R>
DENSEDET_INLINE void add_to_cells(const Corners<R>& corners, const R* grad, int64_t begin,
                                  int64_t end, R* grad_cells) {
  for (int k = 0; k < 4; ++k) {
    R* cell = grad_cells + corners.at[k];
    const R weight = corners.weight[k];
#pragma omp simd
    for (int64_t c = begin; c < end; ++c) cell[c] += weight * grad[c];
  }
}

template <typename Value, typename R>
DENSEDET_INLINE void write_point_gradient(const Corners<R> corners, const R* grad,
                                          const PointSets<Value>& sets, R* grad_point) {
  const Value* cells = sets.cells;
  R by_x = 0, by_y = 0;
#pragma omp simd reduction(+ : by_x, by_y)
  for (int64_t c = 0; c < sets.channels; ++c) {
    by_x += grad[c] * corners.mix(corners.by_x, cells + c);
    by_y += grad[c] * corners.mix(corners.by_y, cells + c);
  }
  grad_point[0] = by_x;
  grad_point[1] = by_y;
}

}  // namespace densedet
