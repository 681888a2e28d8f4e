// The boundary form's decoder: Delaunay triangulation, then linear interpolation in each triangle.

#include <array>

#include "snap.h"

namespace densedet {
namespace {

// Interleaves a point's bits: points that are close in this order are close in the plane.
uint64_t z_order(Point point) {
  uint64_t both = uint64_t(point.y >> 1) << 32 | uint64_t(point.x >> 1);  // 15 bits each
  both = (both | both << 8) & 0x00ff00ff00ff00ff;
  both = (both | both << 4) & 0x0f0f0f0f0f0f0f0f;
  both = (both | both << 2) & 0x3333333333333333;
  both = (both | both << 1) & 0x5555555555555555;
  return (both | both >> 31) & 0x3fffffff;
}

// The Delaunay triangulation of n points and, as points n to n + 3, the corners of their box.
//
// It starts from the box's two halves, so every point falls inside a triangle or on its side, and
// inserts the points one by one with Lawson's flips. Half-edges 3t, 3t + 1 and 3t + 2 go round
// triangle t with a positive turn.
class Triangulation {
 public:
  std::vector<Point> points;
  std::vector<int32_t> origin;  // the point at which each half-edge starts

  explicit Triangulation(const SnappedPoints& snapped)
      : points(snapped.points), n_(static_cast<int32_t>(points.size())) {
    if (!snapped.has_area()) return;
    const std::vector<uint64_t> order = insertion_order();
    const Point size = snapped.size;
    points.insert(points.end(), {{0, 0}, {size.x, 0}, size, {0, size.y}});
    origin = {n_, n_ + 1, n_ + 2, n_ + 2, n_ + 3, n_};
    twin_ = {kNone, kNone, 5, kNone, kNone, 2};
    origin.reserve(6 * points.size()), twin_.reserve(6 * points.size());
    for (const uint64_t key : order) insert(static_cast<int32_t>(key & 0xffffffff));
  }

 private:
  static constexpr int32_t kNone = -1;

  // A side of the hole around a new point: its ends, and the half-edge that faces it from outside.
  struct Side {
    int32_t from, to, outside;
  };

  int32_t n_, latest_ = 0;
  std::vector<int32_t> twin_, suspects_;

  static int32_t next(int32_t edge) { return edge % 3 == 2 ? edge - 2 : edge + 1; }
  static int32_t previous(int32_t edge) { return edge % 3 == 0 ? edge + 2 : edge - 1; }
  Point start(int32_t edge) const { return points[origin[edge]]; }
  Side side(int32_t edge) const { return {origin[edge], origin[next(edge)], twin_[edge]}; }

  // Coarse to fine, which keeps the flips few, and in Z-order, which keeps the walks short.
  std::vector<uint64_t> insertion_order() const {
    std::vector<uint64_t> keys(n_);
    for (int32_t i = 0; i < n_; ++i) {
      const uint64_t round = (i % 4 > 0) + (i % 16 > 0) + (i % 64 > 0);
      keys[i] = round << 62 | z_order(points[i]) << 32 | static_cast<uint64_t>(i);
    }
    std::sort(keys.begin(), keys.end());
    return keys;
  }

  // A half-edge of the triangle that holds `point`; if it lies on a side, that one. In a Delaunay
  // triangulation this walk cannot go round in circles.
  int32_t locate(Point point) const {
    int32_t edge = latest_, found = edge;
    for (int passed = 0; passed < 3;) {
      const int64_t inwards = turn(start(edge), start(next(edge)), point);
      if (inwards < 0) {
        found = twin_[edge], edge = next(found), passed = 1;
        continue;
      }
      if (inwards == 0) found = edge;
      edge = next(edge), ++passed;
    }
    return found;
  }

  void insert(int32_t p) {
    const int32_t edge = locate(points[p]), twin = twin_[edge], own = edge - edge % 3;
    for (int32_t corner = own; corner < own + 3; ++corner) {
      if (start(corner) == points[p]) return take_over(origin[corner], p);
    }
    const Side a = side(next(edge)), b = side(previous(edge));
    if (turn(start(edge), start(next(edge)), points[p]) > 0) {
      fan<3>(p, {a, b, side(edge)}, {own, add_triangle(), add_triangle()});
    } else if (twin == kNone) {
      fan<2>(p, {a, b}, {own, add_triangle()});
    } else {
      fan<4>(p, {a, b, side(next(twin)), side(previous(twin))},
             {own, twin - twin % 3, add_triangle(), add_triangle()});
    }
    restore_delaunay(p);
  }

  // Of two points in one place the earlier stays, so a real point replaces a corner of the box.
  void take_over(int32_t old, int32_t p) {
    if (p < old) std::replace(origin.begin(), origin.end(), old, p);
  }

  int32_t add_triangle() {
    for (int k = 0; k < 3; ++k) origin.push_back(kNone), twin_.push_back(kNone);
    return static_cast<int32_t>(origin.size()) - 3;
  }

  void link(int32_t edge, int32_t twin) {
    twin_[edge] = twin;
    if (twin != kNone) twin_[twin] = edge;
  }

  // Makes the triangle at `first` join `p` to `side`, which becomes its first half-edge.
  void join(int32_t first, Side side, int32_t p) {
    origin[first] = side.from, origin[first + 1] = side.to, origin[first + 2] = p;
    link(first, side.outside);
    suspects_.push_back(first);
  }

  // Fills a hole with triangles around `p`. With two sides, `p` is on the box and the fan is open.
  template <size_t N>
  void fan(int32_t p, const std::array<Side, N>& sides, const std::array<int32_t, N>& triangles) {
    for (size_t k = 0; k < N; ++k) {
      join(triangles[k], sides[k], p);
      link(triangles[k] + 1, triangles[(k + 1) % N] + 2);
    }
    if (N == 2) twin_[triangles[0] + 2] = twin_[triangles[1] + 1] = kNone;
    latest_ = triangles[0];
  }

  void restore_delaunay(int32_t p) {
    while (!suspects_.empty()) {
      const int32_t near = suspects_.back(), twin = twin_[near];
      suspects_.pop_back();
      if (twin == kNone) continue;
      if (!in_circle(start(near), start(near + 1), points[p], start(previous(twin)))) continue;
      const Side a = side(next(twin)), b = side(previous(twin));
      const int32_t far = twin - twin % 3, spoke = twin_[near + 1];
      join(near, a, p);
      join(far, b, p);
      link(near + 1, far + 2);
      link(far + 1, spoke);
    }
  }
};

struct Vertex {
  double x, y, score;
};

// A triangle's side, from its upper end down. Both triangles on a side compute the same crossings,
// so no pixel falls between them.
class Edge {
 public:
  Edge(Vertex upper, Vertex lower)
      : upper_(upper),
        x_slope_(lower.y > upper.y ? (lower.x - upper.x) / (lower.y - upper.y) : 0),
        score_slope_(lower.y > upper.y ? (lower.score - upper.score) / (lower.y - upper.y) : 0) {}

  Sample at(double y) const {
    return {upper_.x + (y - upper_.y) * x_slope_, upper_.score + (y - upper_.y) * score_slope_};
  }

 private:
  Vertex upper_;
  double x_slope_, score_slope_;
};

// Barycentric interpolation is linear along a row, so each row of a triangle is at most one span.
void draw_triangle(Vertex a, Vertex b, Vertex c, double threshold, const Window& window) {
  if (std::max({a.score, b.score, c.score}) <= threshold) return;
  if (a.y > b.y) std::swap(a, b);
  if (b.y > c.y) std::swap(b, c);
  if (a.y > b.y) std::swap(a, b);
  const Range rows = window.rows(a.y, c.y);
  const Edge longest(a, c), upper(a, b), lower(b, c);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const double y = row + 0.5;
    window.fill_above(row, longest.at(y), (y < b.y ? upper : lower).at(y), threshold);
  }
}

Tensor delaunay(Tensor points) {
  points = contiguous(points);
  const Triangulation mesh(SnappedPoints(in<float>(points), points.size(0)));
  const int64_t count = static_cast<int64_t>(mesh.origin.size()) / 3;
  const Tensor triangles = new_empty(points, {count, 3}, ScalarType::Long);
  std::copy(mesh.origin.begin(), mesh.origin.end(), out<int64_t>(triangles));
  return triangles;
}

Tensor draw_delaunay(Tensor points, Tensor scores, double threshold, Tensor windows) {
  points = contiguous(points), scores = contiguous(scores);
  const int64_t n = points.size(1);
  const float *xy = in<float>(points), *score = in<float>(scores);
  return draw_windows(windows, [&](int64_t object, const Window& window) {
    const SnappedPoints snapped(xy + 2 * n * object, n);
    const Triangulation mesh(snapped);
    const auto vertex = [&](size_t edge) {
      const int32_t i = mesh.origin[edge];
      const Point point = mesh.points[i];
      return Vertex{snapped.x(point), snapped.y(point), i < n ? score[n * object + i] : 0.0};
    };
    for (size_t edge = 0; edge < mesh.origin.size(); edge += 3) {
      draw_triangle(vertex(edge), vertex(edge + 1), vertex(edge + 2), threshold, window);
    }
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("delaunay", TORCH_BOX(&delaunay));
  m.impl("draw_delaunay", TORCH_BOX(&draw_delaunay));
}

}  // namespace densedet
