// The op schemas. Kernels are in cpu/ and cuda/; argument checks, autograd and fake kernels are in
// the Python function over each op.
//
// T: cells of all maps   C: channels   S: point sets   n: points in a set   G: groups
// K: fields              D: a field's channels         B: batch             L: sets in an image

#include <Python.h>
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(densedet, m) {
  // (B, N, 2), (B, M, 2) -> (B, N) twice: each point's distance to the nearest of b, and its index.
  m.def("chamfer(Tensor a, Tensor b) -> (Tensor, Tensor)");
  m.def("chamfer_backward(Tensor grad, Tensor a, Tensor b, Tensor nearest) -> (Tensor, Tensor)");

  // (T, C), (S, 3), (S, n, 2) -> (S, G, C) twice: each group's maximum, and which of its points
  // gave it. The second has no channels when every group is one point.
  m.def("group_pool(Tensor cells, Tensor maps, Tensor points, int groups) -> (Tensor, Tensor)");
  m.def(
      "group_pool_backward(Tensor grad, Tensor cells, Tensor maps, Tensor points, Tensor winners)"
      " -> (Tensor, Tensor)");

  // (B, n * D, H, W), (B, L, n, 2) -> (B, L, n, D)
  m.def("sample_fields(Tensor fields, Tensor points) -> Tensor");
  m.def("sample_fields_backward(Tensor grad, Tensor fields, Tensor points) -> (Tensor, Tensor)");

  // (T, C), (S, 3), (S, n, 2), (K, D, C), (S, n) -> (S, n, D)
  m.def(
      "sample_linear(Tensor cells, Tensor maps, Tensor points, Tensor weight, Tensor field)"
      " -> Tensor");
  m.def(
      "sample_linear_backward(Tensor grad, Tensor cells, Tensor maps, Tensor points,"
      " Tensor weight, Tensor field) -> (Tensor, Tensor, Tensor)");
}

// An empty module, for the tools that expect every extension to be importable.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
