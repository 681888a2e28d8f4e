// Points on an integer lattice, where geometric predicates are exact.
//
// Rounding errors make predicates contradict each other on repeated, collinear and cocircular
// points, which is what sends triangulations and hull searches into endless loops.
#pragma once

#include <limits>

#include "raster.h"

namespace densedet {

// Steps along the longer side of the points' box: as many as `in_circle` can take in 64 bits.
constexpr int32_t kSteps = 1 << 15;

struct Point {
  int32_t x, y;

  Point operator-(Point other) const { return {x - other.x, y - other.y}; }
  bool operator==(Point other) const { return x == other.x && y == other.y; }
};

inline int64_t cross(Point a, Point b) { return int64_t{a.x} * b.y - int64_t{a.y} * b.x; }
inline int64_t dot(Point a, Point b) { return int64_t{a.x} * b.x + int64_t{a.y} * b.y; }

// Positive if a, b, c turn from the x axis towards the y axis, and zero if they are collinear.
inline int64_t turn(Point a, Point b, Point c) { return cross(b - a, c - a); }

// Whether `p` is strictly inside the circle through a, b, c, whose turn is positive.
inline bool in_circle(Point a, Point b, Point c, Point p) {
  a = a - p, b = b - p, c = c - p;
  return dot(a, a) * cross(b, c) + dot(b, b) * cross(c, a) + dot(c, c) * cross(a, b) > 0;
}

struct Box {
  double left = std::numeric_limits<double>::infinity(), top = left, right = -left, bottom = -left;

  Box(const float* xy, int64_t n) {
    for (const float* end = xy + 2 * n; xy < end; xy += 2) {
      left = std::min<double>(left, xy[0]), right = std::max<double>(right, xy[0]);
      top = std::min<double>(top, xy[1]), bottom = std::max<double>(bottom, xy[1]);
    }
  }
};

// One object's points. Both axes have one scale, so that circles stay circles.
struct SnappedPoints {
  Box box;
  double step;  // in pixels
  Point size{0, 0};
  std::vector<Point> points;

  SnappedPoints(const float* xy, int64_t n)
      : box(xy, n), step(std::max(box.right - box.left, box.bottom - box.top) / kSteps), points(n) {
    const auto snap = [&](double offset) {
      return static_cast<int32_t>(confine(offset / step + 0.5, 0, kSteps));
    };
    for (int64_t i = 0; i < n; ++i) {
      points[i] = {snap(xy[2 * i] - box.left), snap(xy[2 * i + 1] - box.top)};
      size = {std::max(size.x, points[i].x), std::max(size.y, points[i].y)};
    }
  }

  bool has_area() const { return size.x > 0 && size.y > 0; }
  // Back to the image's pixels.
  double x(Point point) const { return box.left + point.x * step; }
  double y(Point point) const { return box.top + point.y * step; }
};

}  // namespace densedet
