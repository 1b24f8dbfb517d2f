add_library(millrace_parquet_writer STATIC parquet_writer.cpp)
target_link_libraries(millrace_parquet_writer PUBLIC millrace_test_support)
millrace_share_precompiled(millrace_test_support millrace_parquet_writer)
if(TARGET millrace_parquet)
  find_package(Parquet REQUIRED)
  target_link_libraries(millrace_parquet_writer PRIVATE Parquet::parquet_shared)
endif()
target_compile_definitions(millrace_parquet_writer PRIVATE
  MILLRACE_HAS_PARQUET=$<TARGET_EXISTS:millrace_parquet>)

millrace_test(parquet_test
  SOURCES parquet_file_test.cpp parquet_images_test.cpp parquet_table_test.cpp
  LIBRARIES millrace_dataset_helpers millrace_minio millrace_parquet_writer)

add_test(NAME parquet_matches_python COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with datasets}" -B "$0" "$1" "$2"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/parquet_peer_test.py $<TARGET_FILE:list_image_data>
  $<TARGET_FILE:millrace_cli>)
set_tests_properties(parquet_matches_python PROPERTIES LABELS peers TIMEOUT 300
  ENVIRONMENT "HF_HUB_OFFLINE=1;HF_DATASETS_OFFLINE=1;HF_HUB_DISABLE_TELEMETRY=1")
