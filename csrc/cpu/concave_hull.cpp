// The contour form's decoder: the k-nearest-neighbours concave hull of Moreira and Santos (2007).

#include <optional>

#include "snap.h"

namespace densedet {
namespace {

constexpr int32_t kFirstK = 3;
// Thinning merges points that are closer than this share of their box, divided by their number.
constexpr double kMergeShare = 1.2;
// It counts no more points than this, which bounds the work for dense sets.
constexpr int32_t kMaxCounted = 100;
// Smoothing averages over one point in this many, so it leaves sparser sets as they are.
constexpr int32_t kSmoothingRatio = 64;

// Coordinates in two arrays, for loops that vectorise.
struct Path {
  std::vector<int32_t> x, y;

  int32_t size() const { return static_cast<int32_t>(x.size()); }
  Point operator[](int32_t i) const { return {x[i], y[i]}; }
  void push_back(Point point) { x.push_back(point.x), y.push_back(point.y); }
};

// The sign of `turn`, in 32 bits: they hold twice the area of any triangle on the lattice.
DENSEDET_INLINE int32_t side_of(int32_t ax, int32_t ay, int32_t bx, int32_t by, int32_t x,
                                int32_t y) {
  const int32_t area = (bx - ax) * (y - ay) - (by - ay) * (x - ax);
  return (area > 0) - (area < 0);
}

// Whether the segment from `a` to `b` meets one of the path's edges [begin, end).
DENSEDET_VECTORIZED bool meets(const Path& path, int32_t begin, int32_t end, Point a, Point b) {
  const int32_t *x = path.x.data(), *y = path.y.data();
  int32_t found = 0;
#pragma omp simd reduction(| : found)
  for (int32_t i = begin; i < end; ++i) {
    found |= (side_of(a.x, a.y, b.x, b.y, x[i], y[i]) !=
              side_of(a.x, a.y, b.x, b.y, x[i + 1], y[i + 1])) &
             (side_of(x[i], y[i], x[i + 1], y[i + 1], a.x, a.y) !=
              side_of(x[i], y[i], x[i + 1], y[i + 1], b.x, b.y));
  }
  return found;
}

// Whether a closed path, whose last vertex repeats its first, has `p` inside it.
DENSEDET_VECTORIZED bool encloses(const Path& path, Point p) {
  const int32_t *x = path.x.data(), *y = path.y.data(), edges = path.size() - 1;
  int32_t winding = 0;
#pragma omp simd reduction(+ : winding)
  for (int32_t i = 0; i < edges; ++i) {
    const int32_t crossing = (y[i] <= p.y) - (y[i + 1] <= p.y);
    winding += crossing * side_of(x[i], y[i], x[i + 1], y[i + 1], p.x, p.y) > 0 ? crossing : 0;
  }
  return winding != 0;
}

DENSEDET_VECTORIZED bool any_within(const Path& points, Point p, Point reach) {
  const int32_t *x = points.x.data(), *y = points.y.data(), n = points.size();
  int32_t found = 0;
#pragma omp simd reduction(| : found)
  for (int32_t i = 0; i < n; ++i) {
    found |= (std::abs(x[i] - p.x) <= reach.x) & (std::abs(y[i] - p.y) <= reach.y);
  }
  return found;
}

DENSEDET_VECTORIZED void measure(const Path& points, Point p, uint32_t* squared) {
  const int32_t *x = points.x.data(), *y = points.y.data(), n = points.size();
#pragma omp simd
  for (int32_t i = 0; i < n; ++i) {
    const int32_t dx = x[i] - p.x, dy = y[i] - p.y;
    squared[i] = static_cast<uint32_t>(dx * dx) + static_cast<uint32_t>(dy * dy);
  }
}

// Nearest neighbours among points that can be taken out and put back.
class Neighbours {
 public:
  struct Found {
    uint32_t squared;
    int32_t index;

    bool operator<(Found other) const {
      return std::tie(squared, index) < std::tie(other.squared, other.index);
    }
  };

  std::vector<char> taken;

  explicit Neighbours(const Path& points)
      : taken(points.size()), points_(points), squared_(points.size()) {}

  // The k nearest to `p` in no order, or all if there are fewer. Valid until the next call.
  const std::vector<Found>& nearest(Point p, size_t k) {
    measure(points_, p, squared_.data());
    // The last answer's radius is a good guess, and leaves few points to sort.
    for (uint64_t limit = 2 * reach_ + 1;; limit *= 4) {
      found_.clear();
      const uint32_t* squared = squared_.data();
      for (int32_t i = 0, n = points_.size(); i < n; ++i) {
        if (squared[i] <= limit && !taken[i]) found_.push_back({squared[i], i});
      }
      if (found_.size() >= k) break;
      if (limit >= uint64_t{2} * kSteps * kSteps) return found_;
    }
    std::nth_element(found_.begin(), found_.begin() + k - 1, found_.end());
    found_.resize(k);
    reach_ = found_.back().squared;
    return found_;
  }

 private:
  const Path& points_;
  std::vector<uint32_t> squared_;
  std::vector<Found> found_;
  uint64_t reach_ = kSteps;
};

// Grows with the angle by which `to` is turned from `from`, from 0 to 4 in a full turn.
double pseudo_angle(Point from, Point to) {
  const double sine = cross(from, to), cosine = dot(from, to);
  const double ratio = cosine / (std::abs(sine) + std::abs(cosine));
  return sine >= 0 ? 1 - ratio : 3 + ratio;
}

// One attempt at the hull: gift wrapping that looks no farther than the k nearest points.
class Walk {
 public:
  Path hull;

  Walk(const Path& points, int32_t k) : points_(points), neighbours_(points), k_(k) {
    for (int32_t i = 1; i < points.size(); ++i) {
      if (std::tie(points.y[i], points.x[i]) < std::tie(points.y[start_], points.x[start_])) {
        start_ = i;
      }
    }
  }

  // Whether it comes back to its start, with no point left outside. Each step uses up a point.
  bool succeeds() {
    visit(start_);
    for (Point back{-1, 0};;) {
      if (hull.size() == 3) neighbours_.taken[start_] = false;
      const Point here = hull[hull.size() - 1];
      const std::optional<int32_t> next = outermost_step(here, back);
      if (!next) return false;
      visit(*next);
      if (*next == start_) return encloses_the_rest();
      back = here - points_[*next];
    }
  }

 private:
  const Path& points_;
  Neighbours neighbours_;
  int32_t k_, start_ = 0;
  std::vector<std::pair<double, Neighbours::Found>> steps_;

  void visit(int32_t i) {
    hull.push_back(points_[i]);
    neighbours_.taken[i] = true;
  }

  // The neighbour that turns farthest outwards without crossing the hull so far.
  std::optional<int32_t> outermost_step(Point here, Point back) {
    steps_.clear();
    for (const auto& found : neighbours_.nearest(here, k_)) {
      const double angle = pseudo_angle(back, points_[found.index] - here);
      if (angle > 0) steps_.emplace_back(angle, found);
    }
    while (!steps_.empty()) {
      const auto best = std::min_element(steps_.begin(), steps_.end());
      const int32_t i = best->second.index, first_edge = i == start_ ? 1 : 0;
      if (!meets(hull, first_edge, hull.size() - 2, here, points_[i])) return i;
      steps_.erase(best);
    }
    return std::nullopt;
  }

  bool encloses_the_rest() const {
    for (int32_t i = 0; i < points_.size(); ++i) {
      if (!neighbours_.taken[i] && !encloses(hull, points_[i])) return false;
    }
    return true;
  }
};

// A network's points come in clumps, and a walk whose neighbours are all in one cannot leave it.
Path thin(const Path& points, Point reach) {
  Path kept;
  for (int32_t i = 0; i < points.size(); ++i) {
    if (!any_within(kept, points[i], reach)) kept.push_back(points[i]);
  }
  return kept;
}

// Moves each point to the mean of its k nearest in `cloud`. Dense predictions scatter to both sides
// of the contour, and the hull would follow the farthest strays.
Path smooth(const Path& points, const Path& cloud, int32_t k) {
  Neighbours neighbours(cloud);
  Path smoothed;
  for (int32_t i = 0; i < points.size(); ++i) {
    int64_t x = 0, y = 0;
    for (const auto& found : neighbours.nearest(points[i], k)) {
      x += cloud.x[found.index], y += cloud.y[found.index];
    }
    smoothed.push_back({static_cast<int32_t>(x / k), static_cast<int32_t>(y / k)});
  }
  return smoothed;
}

Path clean(const SnappedPoints& snapped) {
  Path all;
  for (const Point point : snapped.points) all.push_back(point);
  const double share = kMergeShare / std::min(all.size(), kMaxCounted);
  const Point reach{static_cast<int32_t>(snapped.size.x * share),
                    static_cast<int32_t>(snapped.size.y * share)};
  const Path kept = thin(all, reach);
  const int32_t k = all.size() / kSmoothingRatio;
  return k > 1 ? thin(smooth(kept, all, k), reach) : kept;
}

// The paper adds one to k after each failure; growing it by half bounds the number of attempts.
// Once k takes in every point the walk gives the convex hull, so only collinear points get none.
Path find_hull(const Path& points) {
  for (int32_t k = kFirstK;; k += k / 2) {
    Walk walk(points, k);
    if (walk.succeeds()) return walk.hull;
    if (k >= points.size()) return {};
  }
}

Tensor concave_hulls(Tensor points) {
  points = contiguous(points);
  const int64_t n = points.size(1);
  STD_TORCH_CHECK(n > 0, "A hull needs points.");
  const Tensor hulls = new_empty(points, points.sizes());
  const float* xy = in<float>(points);
  float* vertices = out<float>(hulls);
  parallel(points.size(0), 256 * n, [&](int64_t begin, int64_t end) {
    for (int64_t object = begin; object < end; ++object) {
      const SnappedPoints snapped(xy + 2 * n * object, n);
      const Path hull = find_hull(clean(snapped));
      for (int32_t i = 0; i < n; ++i) {
        const Point vertex = hull.size() ? hull[std::min(i, hull.size() - 2)] : snapped.points[0];
        vertices[2 * (n * object + i)] = static_cast<float>(snapped.x(vertex));
        vertices[2 * (n * object + i) + 1] = static_cast<float>(snapped.y(vertex));
      }
    }
  });
  return hulls;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) { m.impl("concave_hulls", TORCH_BOX(&concave_hulls)); }

}  // namespace densedet
