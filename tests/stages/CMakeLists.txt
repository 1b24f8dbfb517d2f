# Whole graphs are part of the device suite, so they run on every back end and ship in the bundle.
add_library(millrace_graph_rig OBJECT convnets.cpp rig.cpp)
target_link_libraries(millrace_graph_rig PUBLIC millrace_fixtures millrace_test_support)
millrace_share_precompiled(millrace_test_support millrace_graph_rig)
target_sources(millrace_device_tests PRIVATE
  airbench_test.cpp muon_steps_test.cpp
  convnet_test.cpp overlap_test.cpp precision_test.cpp prefetch_test.cpp replay_test.cpp
  report_test.cpp training_test.cpp named_batch_test.cpp targets_test.cpp mixing_test.cpp
  average_test.cpp)
target_link_libraries(millrace_device_tests PRIVATE millrace_graph_rig)

foreach(replicas 1 3)
  add_test(NAME training_on_${replicas}_replicas COMMAND millrace_device_tests [training],[convnets],[llama])
  set_tests_properties(training_on_${replicas}_replicas PROPERTIES
    TIMEOUT 900 ENVIRONMENT MILLRACE_TEST_DEVICES=cpu:${replicas})
endforeach()
if(MILLRACE_HAS_CUDA)
  millrace_mocked_suite(training_on_one cuda:1 [training] DOUBLES_SEED=4)
  millrace_mocked_suite(training_on_four cuda [training] DOUBLES_SEED=5)
endif()

millrace_test(stages_test
  SOURCES attribution_test.cpp batch_statistics_test.cpp image_input_test.cpp input_test.cpp
          progress_test.cpp sinks_test.cpp snapshot_test.cpp stall_test.cpp
  LIBRARIES millrace_graph_rig)
