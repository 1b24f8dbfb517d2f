# The object store that the tests and `./run bench shards` start on loopback, in .deps/store.
name: millrace-store
channels:
  - conda-forge
  - nodefaults
dependencies:
  - minio-server>=2025
