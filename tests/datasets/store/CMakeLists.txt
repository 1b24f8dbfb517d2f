# A real S3 server for any test; included as "datasets/store/minio.hpp". `./run test` installs it.
set(MILLRACE_MINIO ${PROJECT_SOURCE_DIR}/.deps/store/bin/minio CACHE FILEPATH "MinIO, for tests")
find_package(CURL REQUIRED)
add_library(millrace_minio STATIC minio.cpp)
target_link_libraries(millrace_minio PUBLIC millrace_loopback_server PRIVATE CURL::libcurl)
target_compile_definitions(millrace_minio PRIVATE MINIO_PROGRAM="${MILLRACE_MINIO}")
millrace_share_precompiled(millrace_test_support millrace_minio)

# The same for scripts and benchmarks.
add_executable(with_minio with_minio.cpp)
target_link_libraries(with_minio PRIVATE millrace_minio)

add_executable(block_process block_process.cpp)
target_link_libraries(block_process PRIVATE millrace millrace_warnings)
target_compile_options(block_process PRIVATE -O0)

millrace_test(store_test HAS_FULL
  SOURCES cache_processes_test.cpp cache_test.cpp local_objects_test.cpp s3_test.cpp web_objects_test.cpp
  LIBRARIES millrace_dataset_helpers millrace_minio)
target_compile_definitions(store_test PRIVATE
  BLOCK_PROCESS="$<TARGET_FILE:block_process>" FAULTY_DISK="$<TARGET_FILE:faulty_disk>")
add_dependencies(store_test block_process faulty_disk)
millrace_unity(store_test)
