# What `./run wheel` packs with, installed into .deps/wheel.
name: millrace-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # the one version that the module for the stable ABI does not serve
  - scikit-build-core>=1,<2
  - patchelf>=0.18,<1  # the first that renames symbols
