// Rasterises polygons, lattices of scores and closed unions of discs.

#include <numeric>

#include "snap.h"

namespace densedet {
namespace {

// By the even-odd rule: along a row, the polygon's edges switch the mask on and off in turn.
void draw_polygon(const float* xy, int64_t n, const Window& window) {
  std::vector<std::pair<int64_t, double>> crossings;
  std::vector<int64_t> ends(window.height + 1);
  for (int64_t i = 0; i < n; ++i) {
    const float *a = xy + 2 * i, *b = xy + 2 * (i + 1 < n ? i + 1 : 0);
    // An edge owns the row of its upper end and not that of its lower, so crossings come in pairs.
    const int64_t first = window.rows(a[1], 0).begin, second = window.rows(b[1], 0).begin;
    const double slope = (double{b[0]} - a[0]) / (double{b[1]} - a[1]);
    for (int64_t row = std::min(first, second); row < std::max(first, second); ++row) {
      const double x = a[0] + (row + 0.5 - a[1]) * slope;
      crossings.emplace_back(row - window.top, confine(x, window.left, window.left + window.width));
      ++ends[row - window.top + 1];
    }
  }
  // A counting sort by row, which advances each of `ends` from its row's start to its end.
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  std::vector<double> xs(crossings.size());
  for (const auto& [row, x] : crossings) xs[ends[row]++] = x;
  for (int64_t row = 0, i = 0; row < window.height; ++row) {
    std::sort(xs.begin() + i, xs.begin() + ends[row]);
    for (; i < ends[row]; i += 2) {
      if (xs[i] < xs[i + 1]) window.fill(window.top + row, xs[i], xs[i + 1]);
    }
  }
}

Tensor draw_polygons(Tensor vertices, Tensor windows) {
  vertices = contiguous(vertices);
  const int64_t n = vertices.size(1);
  const float* xy = in<float>(vertices);
  return draw_windows(windows, [&](int64_t object, const Window& window) {
    draw_polygon(xy + 2 * n * object, n, window);
  });
}

// `scores` is k columns of k, whose outermost lie on `box`. Between them it is bilinear.
void draw_lattice(const Box& box, const float* scores, int64_t k, double threshold,
                  const Window& window) {
  const double dx = (box.right - box.left) / (k - 1), dy = (box.bottom - box.top) / (k - 1);
  if (!(dx > 0 && dy > 0)) return;
  const Range rows = window.rows(box.top, box.bottom);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const double y = (row + 0.5 - box.top) / dy;
    const int64_t above = static_cast<int64_t>(confine(y, 0, k - 2));
    const auto sample = [&](int64_t column) {
      const float* score = scores + column * k + above;
      return Sample{box.left + column * dx, score[0] + (y - above) * (score[1] - score[0])};
    };
    Sample start = sample(0), left = start;  // `start` begins the latest run above the threshold
    for (int64_t column = 1; column < k; ++column) {
      const Sample right = sample(column);
      if ((left.score > threshold) != (right.score > threshold)) {
        window.fill_above(row, left, right, threshold);
        if (left.score > threshold) window.fill(row, start.x, left.x);
        start = right;
      }
      left = right;
    }
    if (left.score > threshold) window.fill(row, start.x, left.x);
  }
}

Tensor draw_lattices(Tensor points, Tensor scores, double threshold, Tensor windows) {
  points = contiguous(points), scores = contiguous(scores);
  const int64_t n = points.size(1), k = scores.size(1);
  const float *xy = in<float>(points), *score = in<float>(scores);
  return draw_windows(windows, [&](int64_t object, const Window& window) {
    draw_lattice(Box(xy + 2 * n * object, n), score + k * k * object, k, threshold, window);
  });
}

// Erodes by `length` pixels that are `stride` apart, doubling the reach with each pass.
DENSEDET_VECTORIZED void erode(uint8_t* pixels, int64_t count, int64_t length, int64_t stride) {
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const int64_t shift = std::min(reach, length - reach) * stride, end = count - shift;
#pragma omp simd
    for (int64_t i = 0; i < end; ++i) pixels[i] &= pixels[i + shift];
  }
}

// A morphological closing by a square. Dilation smears each disc to the right and down as it is
// drawn, into a margin; erosion takes that back.
class Closing {
 public:
  // A square larger than the window closes no more than one of the window's size.
  Closing(const Window& window, double size)
      : window_(window),
        across_(static_cast<int64_t>(confine(size + 0.5, 1, window.width))),
        down_(static_cast<int64_t>(confine(size + 0.5, 1, window.height))),
        stride_(window.width + across_ - 1),
        pixels_(stride_ * (window.height + down_ - 1)) {}

  // However small the disc, it covers the pixel that holds its centre.
  void add_disc(double x, double y, double radius) {
    const Range rows = window_.rows(y - std::max(radius, 0.5), y + std::max(radius, 0.5));
    if (rows.begin >= rows.end) return;
    const int64_t widest = static_cast<int64_t>(confine(y, rows.begin, rows.end - 1));
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const double dy = row + 0.5 - y, least = std::abs(dy) <= 0.5 ? 0.25 : 0;
      const double half = std::sqrt(std::max(radius * radius - dy * dy, least));
      const Range span = window_.columns(x - half, x + half);
      if (span.begin >= span.end) continue;
      // Rows above the widest stay, those below it move down, and it fills the gap.
      const int64_t first = row > widest ? row + down_ - 1 : row;
      const int64_t last = row < widest ? row : row + down_ - 1;
      for (int64_t to = first - window_.top; to <= last - window_.top; ++to) {
        std::memset(&pixels_[to * stride_ + span.begin - window_.left], 1,
                    span.end - span.begin + across_ - 1);
      }
    }
  }

  void finish() {
    erode(pixels_.data(), pixels_.size(), down_, stride_);
    erode(pixels_.data(), window_.height * stride_, across_, 1);
    for (int64_t row = 0; row < window_.height; ++row) {
      std::memcpy(window_.pixels + row * window_.width, &pixels_[row * stride_], window_.width);
    }
  }

 private:
  const Window window_;
  const int64_t across_, down_, stride_;
  std::vector<uint8_t> pixels_;
};

Tensor draw_discs(Tensor points, Tensor radii, Tensor closings, Tensor windows) {
  points = contiguous(points), radii = contiguous(radii), closings = contiguous(closings);
  const int64_t n = points.size(1);
  const float *xy = in<float>(points), *radius = in<float>(radii), *size = in<float>(closings);
  return draw_windows(windows, [&](int64_t object, const Window& window) {
    Closing closing(window, size[object]);
    for (int64_t i = n * object; i < n * (object + 1); ++i) {
      closing.add_disc(xy[2 * i], xy[2 * i + 1], radius[object]);
    }
    closing.finish();
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("draw_polygons", TORCH_BOX(&draw_polygons));
  m.impl("draw_lattices", TORCH_BOX(&draw_lattices));
  m.impl("draw_discs", TORCH_BOX(&draw_discs));
}

}  // namespace densedet
