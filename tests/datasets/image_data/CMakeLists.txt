find_package(HighFive REQUIRED)
find_package(LibArchive REQUIRED)

millrace_test(image_data_test HAS_FULL
  SOURCES arrays_test.cpp cifar_test.cpp folders_test.cpp label_tables_test.cpp labels_test.cpp
          layouts_test.cpp mutation_test.cpp pack_test.cpp samples.cpp
  LIBRARIES millrace_dataset_helpers millrace_loopback_server HDF5::HDF5 LibArchive::LibArchive)

add_executable(list_image_data list_image_data.cpp)
target_link_libraries(list_image_data PRIVATE millrace millrace_warnings ZLIB::ZLIB)
target_compile_options(list_image_data PRIVATE -O0)
add_test(NAME image_data_matches_python COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/peers_test.py $<TARGET_FILE:list_image_data>)
set_tests_properties(image_data_matches_python PROPERTIES LABELS peers TIMEOUT 300)
