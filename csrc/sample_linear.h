// The inputs of sample_linear, for both devices.
#pragma once

#include "bilinear.h"

namespace densedet {

// The 1×1 convolution that turns a map into K fields of D channels.
template <typename R>
struct FieldWeights {
  const R* weight;       // (K, D, C)
  const int64_t* field;  // (S, n): the field that each point reads
  int64_t count, depth, channels;

  FieldWeights(const Tensor& weight, const Tensor& field)
      : weight(in<R>(weight)),
        field(in<int64_t>(field)),
        count(weight.size(0)),
        depth(weight.size(1)),
        channels(weight.size(2)) {}

  // `p` counts the points of all sets.
  DENSEDET_INLINE bool field_exists(int64_t p) const { return field[p] >= 0 && field[p] < count; }
  DENSEDET_INLINE int64_t offset(int64_t p, int64_t d) const {
    return (field[p] * depth + d) * channels;
  }
};

}  // namespace densedet
