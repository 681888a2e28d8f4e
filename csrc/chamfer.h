// The arithmetic of the Chamfer distance, for both devices.
#pragma once

#include "common.h"

namespace densedet {

// From differences: |a|² - 2ab + |b|² would cancel at pixel-sized coordinates.
template <typename R>
DENSEDET_INLINE R squared_length(R dx, R dy) {
  return dx * dx + dy * dy;
}

template <typename R>
DENSEDET_INLINE R distance_between(const R* a, const R* b) {
  return std::sqrt(squared_length(a[0] - b[0], a[1] - b[1]));
}

// Writes grad * d|a - b|/da, which is taken as zero where the points coincide.
template <typename R>
DENSEDET_INLINE void distance_backward(R grad, const R* a, const R* b, R* grad_a) {
  const R distance = distance_between(a, b);
  for (int k = 0; k < 2; ++k) grad_a[k] = distance == 0 ? 0 : grad * (a[k] - b[k]) / distance;
}

}  // namespace densedet
