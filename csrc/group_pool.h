// The groups and the results of group_pool, for both devices.
#pragma once

#include "common.h"

namespace densedet {

// Groups are runs of n / G points, and the last also takes the remainder.
struct Groups {
  int64_t count, n, size;

  Groups(int64_t count, int64_t n) : count(count), n(n), size(n / count) {}
  DENSEDET_INLINE bool are_single_points() const { return count == n; }
  DENSEDET_INLINE int64_t begin(int64_t group) const { return group * size; }
  DENSEDET_INLINE int64_t end(int64_t group) const {
    return group + 1 == count ? n : begin(group + 1);
  }
};

inline std::tuple<Tensor, Tensor> new_pooled(const Tensor& cells, const Tensor& points,
                                             const Groups& groups) {
  const int64_t num_sets = points.size(0), channels = cells.size(1);
  const int64_t contested = groups.are_single_points() ? 0 : channels;
  return {new_empty(cells, {num_sets, groups.count, channels}),
          new_empty(cells, {num_sets, groups.count, contested}, ScalarType::Short)};
}

}  // namespace densedet
