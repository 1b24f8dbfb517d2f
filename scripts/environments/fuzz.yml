# What `./run fuzz` compiles with, installed into .deps/fuzz.
name: millrace-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22
  # libFuzzer and the sanitizers' run times.
  - compiler-rt=22
  # llvm-symbolizer, for stack traces and coverage.
  - llvm-tools=22
  # Unlike mold, it asks for no symbol that only unused code needs.
  - lld=22
