// What the CPU and CUDA kernels share: tensor access and dispatch on types.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cmath>
#include <cstdint>
#include <tuple>
#include <type_traits>

#if defined(__CUDACC__)
#define DENSEDET_INLINE __host__ __device__ __forceinline__
#else
#define DENSEDET_INLINE C10_ALWAYS_INLINE
#endif

namespace densedet {

using torch::headeronly::ScalarType;
using torch::stable::contiguous;
using torch::stable::new_empty;
using torch::stable::new_zeros;
using torch::stable::Tensor;

// The type of the coordinates, sums and gradients that go with maps of type `Value`.
template <typename Value>
using Real = std::conditional_t<std::is_same_v<Value, double>, double, float>;

// A tensor's elements. Throws if they are of another type.
template <typename T>
const T* in(const Tensor& tensor) {
  return tensor.const_data_ptr<T>();
}

template <typename T>
T* out(const Tensor& tensor) {
  return tensor.mutable_data_ptr<T>();
}

// Calls `body` with a zero of the tensor's type, which is float or double.
template <typename Body>
void dispatch_real(const Tensor& tensor, const Body& body) {
  tensor.scalar_type() == ScalarType::Double ? body(double{}) : body(float{});
}

// The same for maps, which may also be in half precision.
template <typename Body>
void dispatch_value(const Tensor& tensor, const Body& body) {
  switch (tensor.scalar_type()) {
    case ScalarType::Half:
      return body(torch::headeronly::Half{});
    case ScalarType::BFloat16:
      return body(torch::headeronly::BFloat16{});
    default:
      return dispatch_real(tensor, body);
  }
}

}  // namespace densedet
