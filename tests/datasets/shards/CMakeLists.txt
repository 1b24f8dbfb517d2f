find_package(LibArchive REQUIRED)

millrace_test(shard_data_test HAS_FULL
  SOURCES archives.cpp class_archives_test.cpp imagenet_archives_test.cpp index_test.cpp
          shard_names_test.cpp webdataset_test.cpp ../image_data/samples.cpp
  LIBRARIES millrace_minio millrace_test_program LibArchive::LibArchive)
millrace_unity(shard_data_test)

add_test(NAME shards_match_python COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/peers_test.py $<TARGET_FILE:list_image_data>)
set_tests_properties(shards_match_python PROPERTIES LABELS peers TIMEOUT 300)
