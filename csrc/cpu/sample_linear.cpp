#include "../sample_linear.h"

#include <vector>

#include "sampling.h"

namespace densedet {
namespace {

template <typename Value>
struct SampleLinear {
  using R = Real<Value>;
  PointSets<Value> sets;
  FieldWeights<R> fields;

  DENSEDET_INLINE Corners<R> corners(int64_t p) const {
    return sets.corners(p / sets.n, p % sets.n);
  }

  DENSEDET_INLINE void sample(const Corners<R> around, int64_t begin, int64_t end, R* to) const {
    const Value* cells = sets.cells;
#pragma omp simd
    for (int64_t c = begin; c < end; ++c) to[c] = around.sample(cells + c);
  }

  DENSEDET_INLINE void sample_gradient(int64_t p, const R* grad, int64_t begin, int64_t end,
                                       R* to) const {
    std::fill(to + begin, to + end, R{0});
    for (int64_t d = 0; d < fields.depth; ++d) {
      const R g = grad[p * fields.depth + d], *weight = fields.weight + fields.offset(p, d);
#pragma omp simd
      for (int64_t c = begin; c < end; ++c) to[c] += g * weight[c];
    }
  }

  DENSEDET_VECTORIZED void forward(int64_t begin, int64_t end, R* result) const {
    std::vector<R> buffer(sets.channels);
    R* feature = buffer.data();
    for (int64_t p = begin; p < end; ++p) {
      sample(corners(p), 0, sets.channels, feature);
      for (int64_t d = 0; d < fields.depth; ++d) {
        const R* weight = fields.weight + fields.offset(p, d);
        R sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t c = 0; c < sets.channels; ++c) sum += weight[c] * feature[c];
        result[p * fields.depth + d] = sum;
      }
    }
  }

  DENSEDET_VECTORIZED void backward_channels(int64_t begin, int64_t end, const R* grad,
                                             R* grad_cells, R* grad_weight) const {
    std::vector<R> buffer(sets.channels);
    R* feature = buffer.data();
    for (int64_t p = 0; p < sets.num_sets * sets.n; ++p) {
      const Corners<R> around = corners(p);
      sample(around, begin, end, feature);
      for (int64_t d = 0; d < fields.depth; ++d) {
        const R g = grad[p * fields.depth + d];
        R* to = grad_weight + fields.offset(p, d);
#pragma omp simd
        for (int64_t c = begin; c < end; ++c) to[c] += g * feature[c];
      }
      sample_gradient(p, grad, begin, end, feature);
      add_to_cells(around, feature, begin, end, grad_cells);
    }
  }

  DENSEDET_VECTORIZED void backward_points(int64_t begin, int64_t end, const R* grad,
                                           R* grad_points) const {
    std::vector<R> grad_feature(sets.channels);
    for (int64_t p = begin; p < end; ++p) {
      sample_gradient(p, grad, 0, sets.channels, grad_feature.data());
      write_point_gradient(corners(p), grad_feature.data(), sets, grad_points + 2 * p);
    }
  }
};

Tensor sample_linear(Tensor cells, Tensor maps, Tensor points, Tensor weight, Tensor field) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  weight = contiguous(weight), field = contiguous(field);
  const int64_t num_points = field.numel();
  const Tensor result = new_empty(points, {points.size(0), points.size(1), weight.size(1)});
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    const SampleLinear<Value> op{{cells, maps, points}, {weight, field}};
    check_maps(op.sets);
    for (int64_t p = 0; p < num_points; ++p) {
      STD_TORCH_CHECK(op.fields.field_exists(p), "There is no field ", op.fields.field[p], ".");
    }
    parallel(num_points, cells.size(1),
             [&](int64_t begin, int64_t end) { op.forward(begin, end, out<Real<Value>>(result)); });
  });
  return result;
}

std::tuple<Tensor, Tensor, Tensor> sample_linear_backward(Tensor grad, Tensor cells, Tensor maps,
                                                          Tensor points, Tensor weight,
                                                          Tensor field) {
  cells = contiguous(cells), maps = contiguous(maps), points = contiguous(points);
  grad = contiguous(grad), weight = contiguous(weight), field = contiguous(field);
  const Tensor grad_cells = new_zeros(points, cells.sizes());
  const Tensor grad_points = new_empty(points, points.sizes());
  const Tensor grad_weight = new_zeros(weight, weight.sizes());
  dispatch_value(cells, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    const SampleLinear<Value> op{{cells, maps, points}, {weight, field}};
    parallel_channels(cells.size(1), field.numel(), [&](int64_t begin, int64_t end) {
      op.backward_channels(begin, end, in<R>(grad), out<R>(grad_cells), out<R>(grad_weight));
    });
    parallel(field.numel(), cells.size(1), [&](int64_t begin, int64_t end) {
      op.backward_points(begin, end, in<R>(grad), out<R>(grad_points));
    });
  });
  return {grad_cells, grad_points, grad_weight};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("sample_linear", TORCH_BOX(&sample_linear));
  m.impl("sample_linear_backward", TORCH_BOX(&sample_linear_backward));
}

}  // namespace densedet
