# What the wheel is tested beside, installed into .deps/wheel_neighbours: builds whose libraries have
# the same names as ours, and allocators that people preload.
name: millrace-wheel-neighbours
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12,<3.14
  - pip
  - pytorch-cpu>=2.10,<3
  - torchvision>=0.25,<1
  - h5py>=3.12,<4
  - py-opencv>=4.10,<6 headless*
  - libjemalloc>=5,<6
  - gperftools>=2.10,<3
