name: densedet
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10
  - torchvision
  - py-opencv
  - scipy
  - shapely
  - huggingface_hub
  - safetensors
  - ninja
  - pip
  - pytest
  - hypothesis
  - ruff
  - mypy
  - nbclient
  - ipykernel
