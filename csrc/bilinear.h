// Bilinear sampling with cell centres on integers and coordinates clamped to the map.
#pragma once

#include "common.h"

namespace densedet {

// The two cells on either side of a coordinate. They are inside [0, size) for any coordinate; a NaN
// gives NaN weights, so that a diverged model doesn't pass for a sound one.
template <typename R>
struct Span {
  int64_t low, high;
  R fraction;
  R slope;  // d(clamped coordinate) / d(coordinate)

  DENSEDET_INLINE Span(R x, int64_t size) {
    const R last = static_cast<R>(size - 1);
    slope = x > 0 && x < last;
    x = x < 0 ? 0 : x > last ? last : x;
    low = x < last ? static_cast<int64_t>(x) : size - 1;
    high = low + 1 < size ? low + 1 : low;
    fraction = x - static_cast<R>(low);
  }
};

// The four cells around a point, as offsets into a buffer, with their weights and the weights'
// derivatives by the point's x and y.
template <typename R>
struct Corners {
  int64_t at[4];
  R weight[4], by_x[4], by_y[4];

  DENSEDET_INLINE Corners(const R* point, int64_t start, int64_t height, int64_t width,
                          int64_t y_stride, int64_t x_stride) {
    const Span<R> x(point[0], width), y(point[1], height);
    for (int k = 0; k < 4; ++k) {
      const bool right = k & 1, below = k & 2;
      const R along_x = right ? x.fraction : 1 - x.fraction;
      const R along_y = below ? y.fraction : 1 - y.fraction;
      at[k] = start + (below ? y.high : y.low) * y_stride + (right ? x.high : x.low) * x_stride;
      weight[k] = along_x * along_y;
      by_x[k] = (right ? x.slope : -x.slope) * along_y;
      by_y[k] = (below ? y.slope : -y.slope) * along_x;
    }
  }

  template <typename Value>
  DENSEDET_INLINE R mix(const R (&w)[4], const Value* values) const {
    return w[0] * static_cast<R>(values[at[0]]) + w[1] * static_cast<R>(values[at[1]]) +
           w[2] * static_cast<R>(values[at[2]]) + w[3] * static_cast<R>(values[at[3]]);
  }

  // `values` is the buffer, advanced to the channel to read.
  template <typename Value>
  DENSEDET_INLINE R sample(const Value* values) const {
    return mix(weight, values);
  }
};

// Point sets that each read one of many channels-last maps stored back to back.
template <typename Value>
struct PointSets {
  using R = Real<Value>;
  const Value* cells;   // (T, C)
  const int64_t* maps;  // (S, 3): the first cell, the height and the width of each set's map
  const R* points;      // (S, n, 2)
  int64_t num_cells, channels, num_sets, n;

  // The tensors are contiguous and outlive this view.
  PointSets(const Tensor& cells, const Tensor& maps, const Tensor& points)
      : cells(in<Value>(cells)),
        maps(in<int64_t>(maps)),
        points(in<R>(points)),
        num_cells(cells.size(0)),
        channels(cells.size(1)),
        num_sets(points.size(0)),
        n(points.size(1)) {}

  DENSEDET_INLINE bool map_fits(int64_t set) const {
    const int64_t start = maps[3 * set], height = maps[3 * set + 1], width = maps[3 * set + 2];
    return start >= 0 && height > 0 && width > 0 && height <= (num_cells - start) / width;
  }

  DENSEDET_INLINE Corners<R> corners(int64_t set, int64_t i) const {
    const int64_t* map = maps + 3 * set;
    const R* point = points + 2 * (set * n + i);
    return Corners<R>(point, map[0] * channels, map[1], map[2], map[2] * channels, channels);
  }
};

}  // namespace densedet
