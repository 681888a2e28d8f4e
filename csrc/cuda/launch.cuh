// Launching kernels on a tensor's device and on torch's current stream.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/macros.h>

#include <algorithm>

#include "../common.h"

namespace densedet {

constexpr int kWarp = 32;
constexpr int kBlock = 256;

// Starts `threads` threads in whole blocks, or fewer for a huge job: every kernel strides over its
// work with the loops below.
template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), const Tensor& on, int64_t threads,
            Arguments... arguments) {
  if (threads == 0) return;
  const torch::stable::accelerator::DeviceGuard guard(on.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(on.get_device_index(), &stream));
  const auto blocks = static_cast<unsigned>(std::min<int64_t>((threads - 1) / kBlock + 1, 1 << 20));
  kernel<<<blocks, kBlock, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  STD_CUDA_KERNEL_LAUNCH_CHECK();
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * kBlock; }
__device__ inline int lane() { return threadIdx.x % kWarp; }

#define FOR_EACH_THREAD(i, count) for (int64_t i = thread_index(); i < (count); i += thread_count())

// All lanes of a warp get the same items, and share out each one's channels.
#define FOR_EACH_WARP(i, count) \
  for (int64_t i = thread_index() / kWarp; i < (count); i += thread_count() / kWarp)

// The sum over a warp, in its lane 0.
template <typename R>
__device__ R warp_sum(R value) {
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
  return value;
}

}  // namespace densedet
