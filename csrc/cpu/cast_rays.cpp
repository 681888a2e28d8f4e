// The organized forms' sampler: points on the parts of a line that lie in a mask.

#include <limits>
#include <optional>

#include "raster.h"

namespace densedet {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// A walk through the pixels of a line, seen along one axis. It is at origin + t * direction.
struct Axis {
  double origin, direction;
  int64_t size, pixel = 0;
  double next = kNever;  // the t at which it leaves `pixel`

  double entry() const {
    return direction == 0 ? -kNever : ((direction > 0 ? 0 : size) - origin) / direction;
  }

  void start(double t) {
    pixel = static_cast<int64_t>(confine(origin + t * direction, 0, size - 1));
    next = direction == 0 ? kNever : (pixel + (direction > 0) - origin) / direction;
  }

  // False once the line has left the mask's array.
  bool advance() {
    pixel += direction > 0 ? 1 : -1;
    next += 1 / std::abs(direction);
    return pixel >= 0 && pixel < size;
  }
};

struct Mask {
  const uint8_t* pixels;
  int64_t width, height;
};

// The stretches of a line that lie in a mask, starting at the end that `direction` points to.
class Chords {
 public:
  void trace(const Mask& mask, const float* origin, const float* direction, bool only_first) {
    x_ = {origin[0], -direction[0], mask.width}, y_ = {origin[1], -direction[1], mask.height};
    chords_.clear();
    length_ = 0;
    Axis x = x_, y = y_;
    double t = std::max(x.entry(), y.entry());
    x.start(t), y.start(t);
    for (bool more = true; more;) {
      const double leave = std::min(x.next, y.next);
      if (mask.pixels[y.pixel * mask.width + x.pixel] && leave > t) {
        add(t, leave);
        if (only_first) return;
      }
      t = leave;
      more = x.next < y.next ? x.advance() : y.advance();
    }
  }

  bool empty() const { return chords_.empty(); }

  // Writes the point that has the share `depth` of the chords' length before it.
  void locate(double depth, float* point) const {
    double remaining = depth * length_;
    auto chord = chords_.begin();
    for (; chord + 1 < chords_.end() && remaining > chord->end - chord->begin; ++chord) {
      remaining -= chord->end - chord->begin;
    }
    point[0] = static_cast<float>(x_.origin + (chord->begin + remaining) * x_.direction);
    point[1] = static_cast<float>(y_.origin + (chord->begin + remaining) * y_.direction);
  }

 private:
  struct Chord {
    double begin, end;
  };

  Axis x_{}, y_{};
  std::vector<Chord> chords_;
  double length_ = 0;

  void add(double begin, double end) {
    if (chords_.empty() || chords_.back().end != begin) chords_.push_back({begin, end});
    chords_.back().end = end;
    length_ += end - begin;
  }
};

// The index closest to `i`, counting round the circle, whose line meets the mask.
std::optional<int64_t> nearest_hit(const std::vector<bool>& hit, int64_t i) {
  const int64_t n = hit.size();
  for (int64_t away = 1; away <= n / 2; ++away) {
    for (const int64_t j : {(i + away) % n, (i + n - away) % n}) {
      if (hit[j]) return j;
    }
  }
  return std::nullopt;
}

void write_first_pixel(const Mask& mask, float* point) {
  const uint8_t* end = mask.pixels + mask.width * mask.height - 1;
  const int64_t first = std::find(mask.pixels, end, 1) - mask.pixels;
  point[0] = first % mask.width + 0.5f, point[1] = first / mask.width + 0.5f;
}

void cast(const Mask& mask, const float* origin, const float* directions, const float* depths,
          int64_t n, float* points) {
  const bool only_first = std::all_of(depths, depths + n, [](float depth) { return depth == 0; });
  Chords chords;
  const float* traced = nullptr;
  const auto place = [&](int64_t i, int64_t line) {
    const float* direction = directions + 2 * line;
    if (!traced || !std::equal(direction, direction + 2, traced)) {
      chords.trace(mask, origin, traced = direction, only_first);
    }
    if (!chords.empty()) chords.locate(depths[i], points + 2 * i);
    return !chords.empty();
  };
  std::vector<bool> hit(n);
  for (int64_t i = 0; i < n; ++i) hit[i] = place(i, i);
  for (int64_t i = 0; i < n; ++i) {
    if (hit[i]) continue;
    const std::optional<int64_t> line = nearest_hit(hit, i);
    line ? void(place(i, *line)) : write_first_pixel(mask, points + 2 * i);
  }
}

Tensor cast_rays(std::vector<Tensor> masks, Tensor origins, Tensor directions, Tensor depths) {
  origins = contiguous(origins), directions = contiguous(directions), depths = contiguous(depths);
  std::vector<Mask> views;
  for (Tensor& mask : masks) {
    STD_TORCH_CHECK(mask.dim() == 2 && mask.numel() > 0, "A mask must be a 2-D array of pixels.");
    mask = contiguous(mask);
    views.push_back({in<uint8_t>(mask), mask.size(1), mask.size(0)});
  }
  const int64_t n = depths.size(0);
  const Tensor points = new_empty(directions, directions.sizes());
  const float *origin = in<float>(origins), *direction = in<float>(directions);
  const float* depth = in<float>(depths);
  float* point = out<float>(points);
  parallel(views.size(), 64 * n, [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      cast(views[g], origin + 2 * g, direction + 2 * n * g, depth, n, point + 2 * n * g);
    }
  });
  return points;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) { m.impl("cast_rays", TORCH_BOX(&cast_rays)); }

}  // namespace densedet
