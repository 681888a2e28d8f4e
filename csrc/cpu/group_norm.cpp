// Group normalisation of channels-last maps, fused with the ReLU that may follow it.
//
// Maps are (B, P, C) float32, for P positions. The loops run along all channels rather than along
// one group's, which are too few to fill a vector.

#include <array>
#include <vector>

#include "parallel.h"

namespace densedet {
namespace {

// Sums are in float32 over this many positions, and in float64 from there on.
constexpr int64_t kBlock = 64;

struct Maps {
  int64_t batch, positions, channels, blocks;

  explicit Maps(const Tensor& x)
      : batch(x.size(0)),
        positions(x.size(1)),
        channels(x.size(2)),
        blocks((positions + kBlock - 1) / kBlock) {}

  // Calls `body(block, image, offset, positions)` for each block of each image, in parallel.
  template <typename Body>
  void for_each_block(const Body& body) const {
    parallel(batch * blocks, kBlock * channels, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t image = block / blocks, first = block % blocks * kBlock;
        body(block, image, (image * positions + first) * channels,
             std::min(kBlock, positions - first));
      }
    });
  }

  // The (B, C) totals of the two sums that `body(image, offset, positions, first, second)` makes.
  template <typename Body>
  std::vector<std::array<double, 2>> sum(const Body& body) const {
    std::vector<float> partial(batch * blocks * 2 * channels);
    for_each_block([&](int64_t block, int64_t image, int64_t offset, int64_t count) {
      float* sums = partial.data() + block * 2 * channels;
      body(image, offset, count, sums, sums + channels);
    });
    std::vector<std::array<double, 2>> totals(batch * channels);
    for (int64_t block = 0; block < batch * blocks; ++block) {
      auto* total = totals.data() + block / blocks * channels;
      const float* sums = partial.data() + block * 2 * channels;
      for (int64_t c = 0; c < channels; ++c)
        total[c][0] += sums[c], total[c][1] += sums[channels + c];
    }
    return totals;
  }
};

// Deviations from a value near the mean, as sums of squares about zero would cancel.
DENSEDET_VECTORIZED void sum_deviations(const float* x, const float* origin, int64_t count,
                                        int64_t channels, float* sum, float* squares) {
  for (int64_t p = 0; p < count; ++p, x += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const float deviation = x[c] - origin[c];
      sum[c] += deviation;
      squares[c] += deviation * deviation;
    }
  }
}

DENSEDET_VECTORIZED void normalize(const float* x, const float* mean, const float* inverse_std,
                                   const float* weight, const float* bias, float floor,
                                   int64_t count, int64_t channels, float* y) {
  for (int64_t p = 0; p < count; ++p, x += channels, y += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const float value = (x[c] - mean[c]) * inverse_std[c] * weight[c] + bias[c];
      y[c] = value < floor ? floor : value;
    }
  }
}

DENSEDET_VECTORIZED void sum_gradients(const float* grad, const float* x, const float* y,
                                       const float* mean, float floor, int64_t count,
                                       int64_t channels, float* sum, float* moment) {
  for (int64_t p = 0; p < count; ++p, grad += channels, x += channels, y += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const float g = grad[c], passed = y[c] <= floor ? 0 : g;
      sum[c] += passed;
      moment[c] += passed * (x[c] - mean[c]);
    }
  }
}

// `terms` is (3, C): the factors of the gradient and of the deviation, and a constant.
DENSEDET_VECTORIZED void input_gradient(const float* grad, const float* x, const float* y,
                                        const float* mean, const float* terms, float floor,
                                        int64_t count, int64_t channels, float* result) {
  for (int64_t i = 0; i < count * channels; i += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const float g = grad[i + c], passed = y[i + c] <= floor ? 0 : g;
      result[i + c] =
          passed * terms[c] + (x[i + c] - mean[c]) * terms[channels + c] + terms[2 * channels + c];
    }
  }
}

float floor_of(bool relu) { return relu ? 0 : -INFINITY; }

std::tuple<Tensor, Tensor> group_norm(Tensor x, Tensor weight, Tensor bias, int64_t groups,
                                      double eps, bool relu) {
  x = contiguous(x), weight = contiguous(weight), bias = contiguous(bias);
  const Maps maps(x);
  const int64_t channels = maps.channels, size = channels / groups;
  const Tensor y = new_empty(x, x.sizes()), moments = new_empty(x, {2, maps.batch, channels});
  const float* values = in<float>(x);
  float *mean = out<float>(moments), *inverse_std = mean + maps.batch * channels;

  // Until the means are known, their place holds each group's first value.
  for (int64_t i = 0; i < maps.batch * channels; ++i) {
    mean[i] = values[i / channels * maps.positions * channels + i % channels / size * size];
  }
  const auto sums = maps.sum([&](int64_t image, int64_t at, int64_t count, float* a, float* b) {
    sum_deviations(values + at, mean + image * channels, count, channels, a, b);
  });
  for (int64_t first = 0; first < maps.batch * channels; first += size) {
    double shift = 0, square = 0;
    for (int64_t i = first; i < first + size; ++i) shift += sums[i][0], square += sums[i][1];
    shift /= size * maps.positions, square /= size * maps.positions;
    const double variance = std::max(square - shift * shift, 0.0);
    std::fill_n(mean + first, size, static_cast<float>(mean[first] + shift));
    std::fill_n(inverse_std + first, size, static_cast<float>(1 / std::sqrt(variance + eps)));
  }
  const float *weights = in<float>(weight), *biases = in<float>(bias);
  float* result = out<float>(y);
  maps.for_each_block([&](int64_t, int64_t image, int64_t at, int64_t count) {
    normalize(values + at, mean + image * channels, inverse_std + image * channels, weights, biases,
              floor_of(relu), count, channels, result + at);
  });
  return {y, moments};
}

std::tuple<Tensor, Tensor, Tensor> group_norm_backward(Tensor grad, Tensor x, Tensor weight,
                                                       Tensor y, Tensor moments, int64_t groups,
                                                       bool relu) {
  grad = contiguous(grad), x = contiguous(x), weight = contiguous(weight);
  y = contiguous(y), moments = contiguous(moments);
  const Maps maps(x);
  const int64_t channels = maps.channels, size = channels / groups;
  const Tensor grad_x = new_empty(x, x.sizes());
  const Tensor grad_weight = new_zeros(x, {channels}), grad_bias = new_zeros(x, {channels});
  const float *grads = in<float>(grad), *xs = in<float>(x), *ys = in<float>(y);
  const float *mean = in<float>(moments), *inverse_std = mean + maps.batch * channels;
  const float* weights = in<float>(weight);
  float *to_x = out<float>(grad_x), *to_weight = out<float>(grad_weight);
  float* to_bias = out<float>(grad_bias);

  const auto sums = maps.sum([&](int64_t image, int64_t at, int64_t count, float* a, float* b) {
    sum_gradients(grads + at, xs + at, ys + at, mean + image * channels, floor_of(relu), count,
                  channels, a, b);
  });
  std::vector<float> terms(maps.batch * 3 * channels);
  for (int64_t first = 0; first < maps.batch * channels; first += size) {
    const double scale = inverse_std[first], count = static_cast<double>(size * maps.positions);
    float* term = terms.data() + first / channels * 3 * channels + first % channels;
    double sum = 0, moment = 0;
    for (int64_t i = first; i < first + size; ++i) {
      const int64_t c = i % channels;
      sum += sums[i][0] * weights[c], moment += sums[i][1] * weights[c];
      to_bias[c] += sums[i][0], to_weight[c] += sums[i][1] * scale;
      term[i - first] = weights[c] * scale;
    }
    std::fill_n(term + channels, size, static_cast<float>(-moment * std::pow(scale, 3) / count));
    std::fill_n(term + 2 * channels, size, static_cast<float>(-sum * scale / count));
  }
  maps.for_each_block([&](int64_t, int64_t image, int64_t at, int64_t count) {
    input_gradient(grads + at, xs + at, ys + at, mean + image * channels,
                   terms.data() + image * 3 * channels, floor_of(relu), count, channels, to_x + at);
  });
  return {grad_x, grad_weight, grad_bias};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(densedet, m) {
  // -> the result, and (2, B, C): the mean and the inverse deviation of each channel's group.
  m.def(
      "group_norm(Tensor x, Tensor weight, Tensor bias, int groups, float eps, bool relu)"
      " -> (Tensor, Tensor)");
  m.def(
      "group_norm_backward(Tensor grad, Tensor x, Tensor weight, Tensor y, Tensor moments,"
      " int groups, bool relu) -> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("group_norm", TORCH_BOX(&group_norm));
  m.impl("group_norm_backward", TORCH_BOX(&group_norm_backward));
}

}  // namespace densedet
