# What `./run lint` uses, installed into .deps/lint.
name: millrace-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Formatting and findings change between major versions.
  - clang-tools=22
  # The compiler's own headers (stddef.h, immintrin.h), which clang-tidy needs.
  - clang-22
  - python>=3.11,<3.15
  - ruff>=0.16,<0.17
  - mypy>=2.3,<3
  # For its types.
  - numpy>=2,<3
  - shellcheck>=0.11,<0.12
