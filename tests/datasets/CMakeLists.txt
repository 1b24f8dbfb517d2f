find_package(libjpeg-turbo 3 REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

# For any test that downloads; included as "datasets/loopback_server.hpp".
add_library(millrace_loopback_server STATIC loopback_server.cpp)
target_link_libraries(millrace_loopback_server PUBLIC millrace_test_support)

find_package(LibArchive REQUIRED)
add_library(millrace_dataset_helpers STATIC archive_writer.cpp helpers.cpp)
target_link_libraries(millrace_dataset_helpers
  PUBLIC millrace_test_support libjpeg-turbo::turbojpeg PNG::PNG ZLIB::ZLIB
  PRIVATE LibArchive::LibArchive)

millrace_share_precompiled(millrace_test_support millrace_loopback_server millrace_dataset_helpers)

add_executable(fetch_process fetch_process.cpp)
target_link_libraries(fetch_process PRIVATE millrace millrace_warnings)

millrace_test(datasets_test HAS_FULL
  SOURCES block_order_test.cpp csv_test.cpp dataset_test.cpp digit_files_test.cpp
          mnist_relatives_test.cpp mnist_test.cpp mutation_test.cpp sampler_test.cpp
          table_encoding_test.cpp
  LIBRARIES millrace_dataset_helpers)

add_subdirectory(parquet)
add_subdirectory(transforms)

millrace_test(download_test SOURCES download_test.cpp hub_test.cpp hub_revision_test.cpp
  LIBRARIES millrace_dataset_helpers millrace_loopback_server)
target_compile_definitions(download_test PRIVATE FETCH_PROCESS="$<TARGET_FILE:fetch_process>")
add_dependencies(download_test fetch_process)

add_subdirectory(store)

add_subdirectory(images)

target_sources(millrace_dataset_helpers PRIVATE mutation.cpp)
add_subdirectory(image_data)
add_subdirectory(shards)

add_subdirectory(text)
