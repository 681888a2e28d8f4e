// What the decoders share: they draw each object's mask into its window, span by span.
//
// Pixel i covers [i, i + 1), and belongs to a shape if its centre does.
#pragma once

#include <cstring>
#include <vector>

#include "parallel.h"

namespace densedet {

// Unlike std::clamp, it turns a NaN into `low`, so that the result is safe to cast and index with.
inline double confine(double x, double low, double high) {
  return x > low ? (x < high ? x : high) : low;
}

struct Range {
  int64_t begin, end;
};

// Which of `size` pixels have their centres in [low, high].
inline Range pixels_between(double low, double high, int64_t size) {
  const double limit = static_cast<double>(size);
  return {size - static_cast<int64_t>(confine(limit + 0.5 - low, 0, limit)),
          static_cast<int64_t>(confine(high + 0.5, 0, limit))};
}

// A position on a row, with the score there.
struct Sample {
  double x, score;
};

// A part of the image, addressed in the image's coordinates.
struct Window {
  bool* pixels;
  int64_t left, top, width, height;

  Range rows(double low, double high) const {
    const Range local = pixels_between(low - top, high - top, height);
    return {local.begin + top, local.end + top};
  }

  Range columns(double low, double high) const {
    const Range local = pixels_between(low - left, high - left, width);
    return {local.begin + left, local.end + left};
  }

  void fill(int64_t row, double low, double high) const {
    const Range span = columns(low, high);
    if (span.begin >= span.end) return;
    std::memset(pixels + (row - top) * width + span.begin - left, 1, span.end - span.begin);
  }

  // Fills the part of a row where a score that runs linearly from `a` to `b` exceeds `threshold`.
  void fill_above(int64_t row, Sample a, Sample b, double threshold) const {
    if (a.score < b.score) std::swap(a, b);
    if (!(a.score > threshold)) return;
    if (b.score <= threshold) b.x += (a.x - b.x) * (threshold - b.score) / (a.score - b.score);
    fill(row, std::min(a.x, b.x), std::max(a.x, b.x));
  }
};

// Calls `draw(object, window)` on a cleared window for each (x1, y1, x2, y2) of `boxes` that has
// pixels, in parallel. Returns the windows' pixels back to back.
template <typename Draw>
Tensor draw_windows(Tensor boxes, const Draw& draw) {
  constexpr int64_t kCost = 1 << 13;
  boxes = contiguous(boxes);
  const int64_t count = boxes.size(0);
  std::vector<Window> windows;
  std::vector<int64_t> starts{0};
  for (int64_t object = 0; object < count; ++object) {
    const int64_t* box = in<int64_t>(boxes) + 4 * object;
    const Window window{nullptr, box[0], box[1], box[2] - box[0], box[3] - box[1]};
    STD_TORCH_CHECK(window.width >= 0 && window.height >= 0, "A window has a negative size.");
    windows.push_back(window);
    starts.push_back(starts.back() + window.width * window.height);
  }
  const Tensor masks = new_zeros(boxes, {starts.back()}, ScalarType::Bool);
  bool* pixels = out<bool>(masks);
  parallel(count, kCost, [&](int64_t begin, int64_t end) {
    for (int64_t object = begin; object < end; ++object) {
      windows[object].pixels = pixels + starts[object];
      if (starts[object + 1] > starts[object]) draw(object, windows[object]);
    }
  });
  return masks;
}

}  // namespace densedet
