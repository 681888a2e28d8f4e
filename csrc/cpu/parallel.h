// Threads and vector instructions for the CPU kernels.
#pragma once

#include <algorithm>

#include "../common.h"

// Compiles a function for several instruction sets; the loader picks the best that the CPU has.
// Such a function must not throw. Elsewhere the compiler's baseline (NEON on Arm) is used.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define DENSEDET_VECTORIZED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define DENSEDET_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define DENSEDET_VECTORIZED
#endif

namespace densedet {

// Splits [0, count) among torch's threads, unless the job is too small to repay waking them.
// `cost` is roughly the operations for one item.
template <typename Body>
void parallel(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kMinCost = 1 << 15;
  torch::stable::parallel_for(0, count, 1 + kMinCost / std::max<int64_t>(cost, 1), body);
}

// Splits the channels instead, in whole cache lines. Threads that add into a map's gradient then
// never meet, so the sums need no atomics and don't depend on the number of threads.
template <typename Body>
void parallel_channels(int64_t channels, int64_t cost, const Body& body) {
  constexpr int64_t kLine = 16;
  parallel((channels + kLine - 1) / kLine, cost * kLine, [&](int64_t begin, int64_t end) {
    body(begin * kLine, std::min(end * kLine, channels));
  });
}

}  // namespace densedet
