// RoIAlign over a feature pyramid, with torchvision's results.
//
// A bin's samples form a grid, so their mean is separable: it weights each cell by a factor for its
// row times one for its column. A bin of g × g samples then reads about (g + 1)² cells, not 4g².
//
// B: images   C: channels   R: boxes   P: bins along a side

#include <vector>

#include "parallel.h"

namespace densedet {
namespace {

// The cells that each bin reads along one axis, and their weights.
template <typename R>
class Axis {
 public:
  struct Tap {
    int64_t offset;
    R weight;
  };

  const Tap* begin(int64_t bin) const { return taps_.data() + starts_[bin]; }
  const Tap* end(int64_t bin) const { return begin(bin + 1); }

  // `stride` is the distance in memory between two of the axis's `cells`.
  void fill(R low, R length, int64_t bins, int64_t sampling_ratio, int64_t cells, int64_t stride) {
    // Bounds the work for absurd boxes. A NaN gives no samples.
    constexpr R kMaxSamples = 1 << 14;
    const R step = length / bins, dense = std::ceil(step);
    const int64_t samples = sampling_ratio > 0 ? sampling_ratio
                            : dense > 0        ? static_cast<int64_t>(std::min(dense, kMaxSamples))
                                               : 0;
    taps_.clear();
    starts_.assign(1, 0);
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int64_t i = 0; i < samples; ++i) {
        const R at = low + bin * step + (i + R(0.5)) * step / samples;
        if (!(at >= -1 && at <= cells)) continue;
        const R clamped = std::clamp<R>(at, 0, cells - 1);
        const int64_t cell = static_cast<int64_t>(clamped);
        const R fraction = clamped - cell;
        add(cell * stride, (1 - fraction) / samples);
        if (fraction > 0) add((cell + 1) * stride, fraction / samples);
      }
      starts_.push_back(taps_.size());
    }
  }

 private:
  // Samples come in order, so a cell that the bin already reads is one of its last two.
  void add(int64_t offset, R weight) {
    const int64_t count = taps_.size();
    for (int64_t i = std::max(starts_.back(), count - 2); i < count; ++i) {
      if (taps_[i].offset == offset) {
        taps_[i].weight += weight;
        return;
      }
    }
    taps_.push_back({offset, weight});
  }

  std::vector<Tap> taps_;
  std::vector<int64_t> starts_;
};

struct Options {
  double scale;
  int64_t size, sampling_ratio;
  bool aligned;
};

template <typename Value>
class RoiAlign {
  using R = Real<Value>;

 public:
  RoiAlign(const std::vector<Tensor>& maps, const Tensor& rois, const Tensor& levels,
           const Options& options)
      : rois_(in<R>(rois)),
        levels_(in<int64_t>(levels)),
        channels_(maps[0].size(3)),
        options_(options) {
    for (const Tensor& map : maps) {
      STD_TORCH_CHECK(map.size(0) == maps[0].size(0) && map.size(3) == channels_ && map.numel() > 0,
                      "All levels must have cells, and the same images and channels.");
      shapes_.push_back({map.size(1), map.size(2)});
    }
    for (int64_t r = 0; r < rois.size(0); ++r) {
      STD_TORCH_CHECK(levels_[r] >= 0 && levels_[r] < static_cast<int64_t>(maps.size()) &&
                          rois_[5 * r] >= 0 && rois_[5 * r] < maps[0].size(0),
                      "Box ", r, " names an image or a level that doesn't exist.");
    }
  }

  DENSEDET_VECTORIZED void forward(int64_t begin, int64_t end, const Value* const* maps,
                                   bool channels_last, Value* pooled) const {
    const int64_t size = options_.size, bins = size * size, channels = channels_;
    Axis<R> rows, columns;
    std::vector<R> sums(bins * channels);
    for (int64_t r = begin; r < end; ++r) {
      const Value* map = maps[levels_[r]] + locate(r, rows, columns);
      std::fill(sums.begin(), sums.end(), 0);
      for (int64_t bin = 0; bin < bins; ++bin) {
        R* sum = sums.data() + bin * channels;
        for (auto* y = rows.begin(bin / size); y != rows.end(bin / size); ++y) {
          for (auto* x = columns.begin(bin % size); x != columns.end(bin % size); ++x) {
            add_scaled(map + y->offset + x->offset, y->weight * x->weight, 0, channels, sum);
          }
        }
      }
      Value* box = pooled + r * bins * channels;
      if (channels_last) {
        std::copy(sums.begin(), sums.end(), box);
        continue;
      }
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t bin = 0; bin < bins; ++bin) box[c * bins + bin] = sums[bin * channels + c];
      }
    }
  }

  // Channels [begin, end) of all boxes.
  DENSEDET_VECTORIZED void backward(int64_t begin, int64_t end, int64_t num_rois, const Value* grad,
                                    R* const* grad_maps) const {
    const int64_t size = options_.size, bins = size * size;
    Axis<R> rows, columns;
    for (int64_t r = 0; r < num_rois; ++r) {
      R* map = grad_maps[levels_[r]] + locate(r, rows, columns);
      for (int64_t bin = 0; bin < bins; ++bin) {
        const Value* grad_bin = grad + (r * bins + bin) * channels_;
        for (auto* y = rows.begin(bin / size); y != rows.end(bin / size); ++y) {
          for (auto* x = columns.begin(bin % size); x != columns.end(bin % size); ++x) {
            add_scaled(grad_bin, y->weight * x->weight, begin, end, map + y->offset + x->offset);
          }
        }
      }
    }
  }

 private:
  static DENSEDET_INLINE void add_scaled(const Value* values, R weight, int64_t begin, int64_t end,
                                         R* sums) {
#pragma omp simd
    for (int64_t c = begin; c < end; ++c) sums[c] += weight * static_cast<R>(values[c]);
  }

  // Fills in the axes of box `r`, and returns where its image starts in its level's map.
  int64_t locate(int64_t r, Axis<R>& rows, Axis<R>& columns) const {
    const R* roi = rois_ + 5 * r;
    const auto [height, width] = shapes_[levels_[r]];
    const R scale = std::ldexp(options_.scale, -levels_[r]), shift = options_.aligned ? 0.5 : 0;
    const auto fill = [&](Axis<R>& axis, R low, R high, int64_t cells, int64_t stride) {
      low = low * scale - shift, high = high * scale - shift;
      const R length = options_.aligned ? high - low : std::max<R>(high - low, 1);
      axis.fill(low, length, options_.size, options_.sampling_ratio, cells, stride);
    };
    fill(columns, roi[1], roi[3], width, channels_);
    fill(rows, roi[2], roi[4], height, width * channels_);
    return static_cast<int64_t>(roi[0]) * height * width * channels_;
  }

  const R* rois_;
  const int64_t* levels_;
  int64_t channels_;
  Options options_;
  std::vector<std::pair<int64_t, int64_t>> shapes_;
};

// Roughly the cells that one bin reads.
constexpr int64_t kTaps = 9;

Tensor roi_align(std::vector<Tensor> maps, Tensor rois, Tensor levels, double scale, int64_t size,
                 int64_t sampling_ratio, bool aligned, bool channels_last) {
  for (Tensor& map : maps) map = contiguous(map);
  rois = contiguous(rois), levels = contiguous(levels);
  const int64_t count = rois.size(0), channels = maps[0].size(3);
  const Tensor pooled = channels_last ? new_empty(maps[0], {count, size, size, channels})
                                      : new_empty(maps[0], {count, channels, size, size});
  dispatch_value(pooled, [&](auto zero) {
    using Value = decltype(zero);
    const RoiAlign<Value> op(maps, rois, levels, {scale, size, sampling_ratio, aligned});
    std::vector<const Value*> cells;
    for (const Tensor& map : maps) cells.push_back(in<Value>(map));
    parallel(count, size * size * channels * kTaps, [&](int64_t begin, int64_t end) {
      op.forward(begin, end, cells.data(), channels_last, out<Value>(pooled));
    });
  });
  return pooled;
}

std::vector<Tensor> roi_align_backward(Tensor grad, std::vector<Tensor> maps, Tensor rois,
                                       Tensor levels, double scale, int64_t sampling_ratio,
                                       bool aligned) {
  grad = contiguous(grad), rois = contiguous(rois), levels = contiguous(levels);
  const int64_t count = rois.size(0), size = grad.size(1);
  std::vector<Tensor> grad_maps;
  for (const Tensor& map : maps) grad_maps.push_back(new_zeros(rois, map.sizes()));
  dispatch_value(grad, [&](auto zero) {
    using Value = decltype(zero);
    const RoiAlign<Value> op(maps, rois, levels, {scale, size, sampling_ratio, aligned});
    std::vector<Real<Value>*> cells;
    for (const Tensor& map : grad_maps) cells.push_back(out<Real<Value>>(map));
    parallel_channels(grad.size(3), count * size * size * kTaps, [&](int64_t begin, int64_t end) {
      op.backward(begin, end, count, in<Value>(grad), cells.data());
    });
  });
  return grad_maps;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(densedet, m) {
  // (B, H, W, C) for each level, (R, 5), (R,) -> (R, P, P, C) or (R, C, P, P). `scale` is the first
  // level's, and each next level's is half of it.
  m.def(
      "roi_align(Tensor[] maps, Tensor rois, Tensor levels, float scale, int size,"
      " int sampling_ratio, bool aligned, bool channels_last) -> Tensor");
  // `grad` is (R, P, P, C).
  m.def(
      "roi_align_backward(Tensor grad, Tensor[] maps, Tensor rois, Tensor levels, float scale,"
      " int sampling_ratio, bool aligned) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("roi_align", TORCH_BOX(&roi_align));
  m.impl("roi_align_backward", TORCH_BOX(&roi_align_backward));
}

}  // namespace densedet
