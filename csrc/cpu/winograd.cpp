// The tile transforms of Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016). The matrix
// products between them are torch's; see densedet_common/winograd.py.
//
// Maps are (B, H, W, C) float32. Their 4×4 tiles count along rows, image after image, and a run of
// N transformed tiles is (36, N, C). K filters are (K, 3, 3, C), and (36, K, C) when transformed.

#include <utility>
#include <vector>

#include "parallel.h"

namespace densedet {
namespace {

constexpr int kTile = 4, kPatch = 6;

// The interpolation points are 0, ±a, ±b and ∞, which round less than the usual 0, ±1, ±2 and ∞.
constexpr float a = 0.70710678f, b = 2 * a;

// Each transform is M X Mᵀ for a square X of channel vectors.
struct Input {  // Bᵀ
  static constexpr int kIn = kPatch, kOut = kPatch;
  static constexpr float kMatrix[kOut][kIn] = {{1, 0, -2.5f, 0, 1, 0},  {0, -b, -2, a, 1, 0},
                                               {0, b, -2, -a, 1, 0},    {0, -a, -0.5f, b, 1, 0},
                                               {0, a, -0.5f, -b, 1, 0}, {0, 1, 0, -2.5f, 0, 1}};
  static constexpr float at(size_t row, size_t column) { return kMatrix[row][column]; }
};

struct Output {  // Aᵀ
  static constexpr int kIn = kPatch, kOut = kTile;
  static constexpr float kMatrix[kOut][kIn] = {{1, 1, 1, 1, 1, 0},
                                               {0, a, -a, b, -b, 0},
                                               {0, 0.5f, 0.5f, 2, 2, 0},
                                               {0, a / 2, -a / 2, 2 * b, -2 * b, 1}};
  static constexpr float at(size_t row, size_t column) { return kMatrix[row][column]; }
};

struct Filter {  // G
  static constexpr int kIn = 3, kOut = kPatch;
  static constexpr float kMatrix[kOut][kIn] = {{1, 0, 0},
                                               {-2 / 3.f, -b / 3, -1 / 3.f},
                                               {-2 / 3.f, b / 3, -1 / 3.f},
                                               {1 / 6.f, b / 6, 1 / 3.f},
                                               {1 / 6.f, -b / 6, 1 / 3.f},
                                               {0, 0, 1}};
  static constexpr float at(size_t row, size_t column) { return kMatrix[row][column]; }
};

// G for a filter turned by 180°, with which the input's gradient is a convolution too.
struct TurnedFilter : Filter {
  static constexpr float at(size_t row, size_t column) { return kMatrix[row][kIn - 1 - column]; }
};

template <typename M>
struct Transposed {
  static constexpr int kIn = M::kOut, kOut = M::kIn;
  static constexpr float at(size_t row, size_t column) { return M::at(column, row); }
};

// One row of M times a line of vectors. Zero terms fold away, as -0 is the identity of addition.
template <typename M, size_t kRow, size_t... kColumn>
DENSEDET_INLINE void combine(const float* const* line, float* to, int64_t channels,
                             std::index_sequence<kColumn...>) {
  static constexpr float row[] = {M::at(kRow, kColumn)...};
#pragma omp simd
  for (int64_t c = 0; c < channels; ++c) {
    to[c] = (... + (row[kColumn] == 0 ? -0.f : row[kColumn] * line[kColumn][c]));
  }
}

template <typename M, size_t... kRow>
DENSEDET_INLINE void multiply(const float* const* line, float* const* to, int64_t channels,
                              std::index_sequence<kRow...>) {
  (combine<M, kRow>(line, to[kRow], channels, std::make_index_sequence<M::kIn>()), ...);
}

// `from(y, x)` and `to(y, x)` give the vectors. `scratch` holds kOut × kIn of them.
template <typename M, typename From, typename To>
DENSEDET_INLINE void transform(const From& from, const To& to, float* scratch, int64_t channels) {
  const float* line[M::kIn];
  float* result[M::kOut];
  for (int x = 0; x < M::kIn; ++x) {
    for (int y = 0; y < M::kIn; ++y) line[y] = from(y, x);
    for (int y = 0; y < M::kOut; ++y) result[y] = scratch + (y * M::kIn + x) * channels;
    multiply<M>(line, result, channels, std::make_index_sequence<M::kOut>());
  }
  for (int y = 0; y < M::kOut; ++y) {
    for (int x = 0; x < M::kIn; ++x) line[x] = scratch + (y * M::kIn + x) * channels;
    for (int x = 0; x < M::kOut; ++x) result[x] = to(y, x);
    multiply<M>(line, result, channels, std::make_index_sequence<M::kOut>());
  }
}

struct Tiling {
  int64_t height, width, channels, rows, columns, first, count;

  Tiling(const Tensor& maps, int64_t first, int64_t count)
      : height(maps.size(1)),
        width(maps.size(2)),
        channels(maps.size(3)),
        rows((height + kTile - 1) / kTile),
        columns((width + kTile - 1) / kTile),
        first(first),
        count(count) {
    STD_TORCH_CHECK(maps.is_contiguous(), "The maps must be contiguous.");
    STD_TORCH_CHECK(first >= 0 && first + count <= maps.size(0) * rows * columns,
                    "The tiles lie outside the maps.");
  }

  // A function from (y, x) in the run's tile `t` to that cell, or to `outside` off the map.
  template <typename T>
  DENSEDET_INLINE auto cells(T* maps, int64_t t, int margin, T* outside) const {
    const int64_t tile = first + t, image = tile / (rows * columns);
    const int64_t top = tile / columns % rows * kTile - margin;
    const int64_t left = tile % columns * kTile - margin;
    return [=, *this](int64_t y, int64_t x) {
      y += top, x += left;
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      return inside ? maps + ((image * height + y) * width + x) * channels : outside;
    };
  }

  template <typename T>
  DENSEDET_INLINE auto transformed(T* tiles, int64_t t) const {
    return [=, *this](int y, int x) { return tiles + ((y * kPatch + x) * count + t) * channels; };
  }
};

template <typename M>
DENSEDET_VECTORIZED void gather_tiles(const Tiling& tiling, int64_t begin, int64_t end,
                                      const float* maps, float* tiles) {
  const std::vector<float> padding(tiling.channels);
  std::vector<float> scratch(kPatch * kPatch * tiling.channels);
  for (int64_t t = begin; t < end; ++t) {
    transform<M>(tiling.cells(maps, t, (M::kIn - kTile) / 2, padding.data()),
                 tiling.transformed(tiles, t), scratch.data(), tiling.channels);
  }
}

DENSEDET_VECTORIZED void scatter_tiles(const Tiling& tiling, int64_t begin, int64_t end,
                                       const float* tiles, const float* bias, float* maps) {
  const int64_t channels = tiling.channels;
  std::vector<float> discarded(channels), scratch(kTile * kPatch * channels);
  for (int64_t t = begin; t < end; ++t) {
    const auto cells = tiling.cells(maps, t, 0, discarded.data());
    transform<Output>(tiling.transformed(tiles, t), cells, scratch.data(), channels);
    for (int k = 0; bias && k < kTile * kTile; ++k) {
      float* cell = cells(k / kTile, k % kTile);
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) cell[c] += bias[c];
    }
  }
}

template <typename M>
Tensor gather(Tensor maps, int64_t first, int64_t count) {
  const Tiling tiling(maps, first, count);
  const Tensor tiles = new_empty(maps, {kPatch * kPatch, count, tiling.channels});
  parallel(count, 100 * tiling.channels, [&](int64_t begin, int64_t end) {
    gather_tiles<M>(tiling, begin, end, in<float>(maps), out<float>(tiles));
  });
  return tiles;
}

void scatter(Tensor tiles, std::optional<Tensor> bias, Tensor maps, int64_t first) {
  tiles = contiguous(tiles);
  const Tiling tiling(maps, first, tiles.size(1));
  STD_TORCH_CHECK(tiles.size(0) == kPatch * kPatch && tiles.size(2) == tiling.channels &&
                      (!bias || bias->numel() == tiling.channels),
                  "The tiles or the bias don't fit the maps.");
  if (bias) bias = contiguous(*bias);
  parallel(tiling.count, 100 * tiling.channels, [&](int64_t begin, int64_t end) {
    const float* offsets = bias ? in<float>(*bias) : nullptr;
    scatter_tiles(tiling, begin, end, in<float>(tiles), offsets, out<float>(maps));
  });
}

// Where the vectors of K squares lie: so many floats apart for the next square and the next place.
struct Layout {
  int64_t square, place;
};

template <typename M>
DENSEDET_VECTORIZED void transform_squares(int64_t begin, int64_t end, int64_t channels,
                                           const float* from, Layout f, float* to, Layout t) {
  std::vector<float> scratch(M::kOut * M::kIn * channels);
  for (int64_t k = begin; k < end; ++k) {
    transform<M>([=](int y, int x) { return from + k * f.square + (y * M::kIn + x) * f.place; },
                 [=](int y, int x) { return to + k * t.square + (y * M::kOut + x) * t.place; },
                 scratch.data(), channels);
  }
}

Tensor filters(Tensor weight, bool turned) {
  STD_TORCH_CHECK(weight.dim() == 4 && weight.size(1) == 3 && weight.size(2) == 3,
                  "The filters must be (K, 3, 3, C).");
  weight = contiguous(weight);
  const int64_t count = weight.size(0), channels = weight.size(3);
  const Tensor tiles = new_empty(weight, {kPatch * kPatch, count, channels});
  const auto run = turned ? transform_squares<TurnedFilter> : transform_squares<Filter>;
  parallel(count, 100 * channels, [&](int64_t begin, int64_t end) {
    run(begin, end, channels, in<float>(weight), {9 * channels, channels}, out<float>(tiles),
        {channels, count * channels});
  });
  return tiles;
}

Tensor filters_backward(Tensor grad) {
  STD_TORCH_CHECK(grad.dim() == 3 && grad.size(0) == kPatch * kPatch,
                  "The transformed filters must be (36, K, C).");
  grad = contiguous(grad);
  const int64_t count = grad.size(1), channels = grad.size(2);
  const Tensor taps = new_empty(grad, {count, 3, 3, channels});
  parallel(count, 100 * channels, [&](int64_t begin, int64_t end) {
    transform_squares<Transposed<Filter>>(begin, end, channels, in<float>(grad),
                                          {channels, count * channels}, out<float>(taps),
                                          {9 * channels, channels});
  });
  return taps;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(densedet, m) {
  m.def("winograd_input(Tensor maps, int first, int count) -> Tensor");
  m.def("winograd_output(Tensor tiles, Tensor? bias, Tensor(a!) maps, int first) -> ()");
  m.def("winograd_output_backward(Tensor grad, int first, int count) -> Tensor");
  m.def("winograd_filters(Tensor weight, bool turned) -> Tensor");
  m.def("winograd_filters_backward(Tensor grad) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(densedet, CPU, m) {
  m.impl("winograd_input", TORCH_BOX(&gather<Input>));
  m.impl("winograd_output", TORCH_BOX(&scatter));
  m.impl("winograd_output_backward", TORCH_BOX(&gather<Transposed<Output>>));
  m.impl("winograd_filters", TORCH_BOX(&filters));
  m.impl("winograd_filters_backward", TORCH_BOX(&filters_backward));
}

}  // namespace densedet
