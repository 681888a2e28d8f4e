# What `make` adds to environment.yml for a GPU.
name: densedet
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch-gpu
  - detectron2=0.6=cuda*
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-sanitizer-api
