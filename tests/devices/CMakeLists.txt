add_library(millrace_device_rig OBJECT support/numbers.cpp support/rig.cpp support/test_devices.cpp)
target_link_libraries(millrace_device_rig PUBLIC millrace_fixtures millrace_test_support)

# The suite that every back end must pass. MILLRACE_TEST_DEVICES names the devices.
set(stream_cases collectives_test.cpp memory_pool_test.cpp streams_test.cpp)
add_library(millrace_device_cases OBJECT ${stream_cases}
  elementwise_test.cpp linear_test.cpp losses_test.cpp op_errors_test.cpp updates_test.cpp)
set(plain_loops support/attention_case.cpp support/linear_case.cpp support/norm_case.cpp
                support/windows.cpp)
target_sources(millrace_device_rig PRIVATE
  ${plain_loops} support/model_shapes.cpp support/repeated_batch.cpp)
# Large cases are too slow without it.
set_source_files_properties(${plain_loops} support/numbers.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_sources(millrace_device_cases PRIVATE
  batch_norm_test.cpp batch_norm_variance_test.cpp convolution_test.cpp image_input_test.cpp
  pooling_test.cpp)
target_sources(millrace_device_cases PRIVATE
  attention_test.cpp embedding_test.cpp gelu_test.cpp general_ops_test.cpp layer_norm_test.cpp
  layer_norm_shapes_test.cpp gate_test.cpp muon_test.cpp rotary_test.cpp)
target_link_libraries(millrace_device_cases PUBLIC millrace_device_rig)
millrace_share_precompiled(millrace_test_support millrace_device_rig millrace_device_cases)
millrace_test(millrace_device_tests HAS_FULL
              SOURCES ../fixtures/closeness_test.cpp recording_test.cpp repeated_batch_test.cpp
              LIBRARIES millrace_device_cases millrace_device_rig)
set_tests_properties(millrace_device_tests_full PROPERTIES ENVIRONMENT MILLRACE_TEST_DEVICES=cpu)

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(mpi)

include(cuda_loader.cmake)
include(cuda_back_end.cmake)
