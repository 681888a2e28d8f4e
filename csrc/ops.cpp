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

  // The forms' kernels run on the CPU alone. Each draw_* takes R objects and their (R, 4) windows
  // as x1, y1, x2, y2, and returns the windows' boolean pixels back to back.

  // (R, n, 2), (R, n): where the scores, interpolated over the Delaunay triangles, are high.
  m.def("draw_delaunay(Tensor points, Tensor scores, float threshold, Tensor windows) -> Tensor");
  // (R, n, 2), (R, k, k): the same for a lattice of scores on the points' box.
  m.def("draw_lattices(Tensor points, Tensor scores, float threshold, Tensor windows) -> Tensor");
  // (R, n, 2), (R,), (R,): a disc on each point, then a closing by a square.
  m.def("draw_discs(Tensor points, Tensor radii, Tensor closings, Tensor windows) -> Tensor");
  m.def("draw_polygons(Tensor vertices, Tensor windows) -> Tensor");

  // (n, 2) -> (triangles, 3) indices, of which n to n + 3 are the corners of the points' box.
  m.def("delaunay(Tensor points) -> Tensor");
  // (R, n, 2) -> (R, n, 2): each hull's vertices in order, the last one repeated.
  m.def("concave_hulls(Tensor points) -> Tensor");

  // R masks, (R, 2), (R, n, 2), (n,) -> (R, n, 2): a point on each line's foreground.
  m.def("cast_rays(Tensor[] masks, Tensor origins, Tensor directions, Tensor depths) -> Tensor");
}

// An empty module, for the tools that expect every extension to be importable.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
