#include "../sample_fields.h"

#include "parallel.h"

namespace densedet {
namespace {

// Both passes go field by field. A field stays in the cache while all of its points read it, and
// only one thread adds into its gradient.
template <typename Value, typename Body>
DENSEDET_VECTORIZED void visit_fields(const Fields<Value> op, int64_t begin, int64_t end,
                                      const Body body) {
  for (int64_t field = begin; field < end; ++field) {
    const int64_t first = field / op.n * op.sets * op.n + field % op.n;
    for (int64_t set = 0; set < op.sets; ++set) body(op, first + set * op.n);
  }
}

template <typename Value, typename Body>
void for_each_point(const Tensor& fields, const Tensor& points, const Body& body) {
  const Fields<Value> op(fields, points);
  parallel(fields.size(0) * op.n, 32 * op.sets,
           [&](int64_t begin, int64_t end) { visit_fields(op, begin, end, body); });
}

Tensor sample_fields(Tensor fields, Tensor points) {
  points = contiguous(points);
  const Tensor samples = new_samples(fields, points);
  dispatch_value(fields, [&](auto zero) {
    using Value = decltype(zero);
    auto* to = out<Real<Value>>(samples);
    for_each_point<Value>(fields, points, [=](const auto& op, int64_t p) { op.forward(p, to); });
  });
  return samples;
}

std::tuple<Tensor, Tensor> sample_fields_backward(Tensor grad, Tensor fields, Tensor points) {
  grad = contiguous(grad), points = contiguous(points);
  const Tensor grad_fields = new_zeros(points, fields.sizes());
  const Tensor grad_points = new_empty(points, points.sizes());
  dispatch_value(fields, [&](auto zero) {
    using Value = decltype(zero);
    using R = Real<Value>;
    const R* grads = in<R>(grad);
    R *to_fields = out<R>(grad_fields), *to_points = out<R>(grad_points);
    for_each_point<Value>(fields, points, [=](const auto& op, int64_t p) {
      op.backward(p, grads, to_fields, to_points, [](R* sum, R value) { *sum += value; });
    });
  });
  return {grad_fields, grad_points};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("sample_fields", TORCH_BOX(&sample_fields));
  m.impl("sample_fields_backward", TORCH_BOX(&sample_fields_backward));
}

}  // namespace densedet
