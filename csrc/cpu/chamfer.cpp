#include "../chamfer.h"

#include <limits>

#include "parallel.h"

namespace densedet {
namespace {

constexpr int64_t kTile = 32;

// Up to kTile points of `a`, one in each vector lane, against every point of `b`.
template <typename R>
DENSEDET_VECTORIZED void search_tile(const R* a, int64_t count, const R* b, int64_t m, R* distance,
                                     int32_t* nearest) {
  R x[kTile], y[kTile], least[kTile];
  int32_t index[kTile];
  for (int64_t i = 0; i < kTile; ++i) {
    const R* point = a + 2 * std::min(i, count - 1);
    x[i] = point[0];
    y[i] = point[1];
    least[i] = std::numeric_limits<R>::infinity();
    index[i] = 0;
  }
  for (int32_t j = 0; j < m; ++j, b += 2) {
    const R bx = b[0], by = b[1];
#pragma omp simd
    for (int64_t i = 0; i < kTile; ++i) {
      const R squared = squared_length(x[i] - bx, y[i] - by);
      // As j only grows, a maximum does the work of a select, which would become a masked store.
      const int32_t candidate = squared < least[i] ? j : 0;
      index[i] = candidate > index[i] ? candidate : index[i];
      least[i] = least[i] < squared ? least[i] : squared;
    }
  }
  b -= 2 * m;
  for (int64_t i = 0; i < count; ++i) {
    nearest[i] = index[i];
    distance[i] = distance_between(a + 2 * i, b + 2 * int64_t{index[i]});
  }
}

std::tuple<Tensor, Tensor> chamfer(Tensor a, Tensor b) {
  a = contiguous(a), b = contiguous(b);
  const int64_t batch = a.size(0), n = a.size(1), m = b.size(1), tiles = (n + kTile - 1) / kTile;
  const Tensor distance = new_empty(a, {batch, n});
  const Tensor nearest = new_empty(a, {batch, n}, ScalarType::Int);
  dispatch_real(a, [&](auto zero) {
    using R = decltype(zero);
    const R *from = in<R>(a), *to = in<R>(b);
    R* distances = out<R>(distance);
    int32_t* indices = out<int32_t>(nearest);
    parallel(batch * tiles, kTile * m, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t set = tile / tiles, first = tile % tiles * kTile, p = set * n + first;
        search_tile(from + 2 * p, std::min(kTile, n - first), to + 2 * set * m, m, distances + p,
                    indices + p);
      }
    });
  });
  return {distance, nearest};
}

std::tuple<Tensor, Tensor> chamfer_backward(Tensor grad, Tensor a, Tensor b, Tensor nearest) {
  grad = contiguous(grad), a = contiguous(a), b = contiguous(b), nearest = contiguous(nearest);
  const int64_t n = a.size(1), m = b.size(1);
  const Tensor grad_a = new_empty(a, a.sizes()), grad_b = new_zeros(b, b.sizes());
  dispatch_real(a, [&](auto zero) {
    using R = decltype(zero);
    const R *grads = in<R>(grad), *from = in<R>(a), *to = in<R>(b);
    const int32_t* indices = in<int32_t>(nearest);
    R *grad_from = out<R>(grad_a), *grad_to = out<R>(grad_b);
    parallel(a.size(0), 16 * n, [&](int64_t begin, int64_t end) {
      for (int64_t p = begin * n; p < end * n; ++p) {
        const int64_t q = p / n * m + indices[p];
        distance_backward(grads[p], from + 2 * p, to + 2 * q, grad_from + 2 * p);
        for (int k = 0; k < 2; ++k) grad_to[2 * q + k] -= grad_from[2 * p + k];
      }
    });
  });
  return {grad_a, grad_b};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("chamfer", TORCH_BOX(&chamfer));
  m.impl("chamfer_backward", TORCH_BOX(&chamfer_backward));
}

}  // namespace densedet
