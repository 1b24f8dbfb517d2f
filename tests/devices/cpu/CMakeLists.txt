find_package(TBB REQUIRED)
find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)

millrace_test(millrace_cpu_tests
              SOURCES doctor_test.cpp executor_test.cpp kernels_test.cpp open_devices_test.cpp
              LIBRARIES millrace_device_rig TBB::tbb)
target_sources(millrace_cpu_tests PRIVATE convolutions_test.cpp fft_test.cpp host_memory_test.cpp)
target_sources(millrace_cpu_tests PRIVATE matmul_test.cpp ../simulated_test.cpp)

add_test(NAME millrace_device_tests_four_replicas COMMAND millrace_device_tests "~[ops]")
set_tests_properties(millrace_device_tests_four_replicas PROPERTIES
  ENVIRONMENT MILLRACE_TEST_DEVICES=cpu:4 TIMEOUT 900)
# A lone replica gets every core, so its loops and matmuls are shared among threads.
add_test(NAME millrace_device_tests_one_replica COMMAND millrace_device_tests "[ops]")
set_tests_properties(millrace_device_tests_one_replica PROPERTIES
  ENVIRONMENT MILLRACE_TEST_DEVICES=cpu TIMEOUT 900)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(millrace_isa_tests instruction_set.cpp long_sums_test.cpp)
  target_link_libraries(millrace_isa_tests PRIVATE millrace_device_cases millrace_device_rig hwy::hwy)
  foreach(isa IN ITEMS SSE2 AVX2)
    add_test(NAME millrace_isa_tests_${isa} COMMAND millrace_isa_tests "[ops]")
    set_tests_properties(millrace_isa_tests_${isa} PROPERTIES
      ENVIRONMENT "MILLRACE_TEST_ISA=${isa};MILLRACE_TEST_DEVICES=cpu" TIMEOUT 900)
  endforeach()
endif()

# Streams, events, collectives and pools under ThreadSanitizer, built only when the test runs.
if(NOT MILLRACE_SANITIZE)
  find_package(utf8proc REQUIRED)
  set(runtime
    device.cpp ../base/error.cpp ../base/notice.cpp ../base/size_text.cpp memory_pool.cpp open_devices.cpp stream.cpp random.cpp shape.cpp tensor.cpp
    image_ops.cpp ../base/printable.cpp cpu/gather.cpp backend/op_check.cpp
    cpu/collective.cpp cpu/event.cpp cpu/executor.cpp cpu/device.cpp cpu/stream.cpp)
  list(APPEND runtime ranks.cpp mpi/rank_devices.cpp ../base/detail/core_claim.cpp
    ../base/detail/task_thread.cpp ../base/detail/text.cpp sequence_ops.cpp)
  list(APPEND runtime backend/gpu_scratch.cpp simulated/card.cpp simulated/device.cpp simulated/memory.cpp
    simulated/step_budget.cpp simulated/timeline.cpp)
  # All of it is compiled again: one plain copy of an inline function would hide its atomics.
  get_target_property(kernels millrace_cpu_kernels SOURCES)
  list(TRANSFORM kernels PREPEND cpu/)
  list(APPEND runtime ${kernels})
  list(TRANSFORM runtime PREPEND ${PROJECT_SOURCE_DIR}/devices/)
  list(TRANSFORM stream_cases PREPEND ../)
  add_executable(millrace_cpu_race_tests EXCLUDE_FROM_ALL ${runtime} ${stream_cases}
    executor_test.cpp without_tbb.cpp ../support/numbers.cpp ../support/rig.cpp
    ../support/test_devices.cpp ../simulated_test.cpp)
  target_compile_options(millrace_cpu_race_tests PRIVATE -fsanitize=thread -O0 -g1)
  target_compile_definitions(millrace_cpu_race_tests PRIVATE HWY_COMPILE_ONLY_STATIC)
  target_link_options(millrace_cpu_race_tests PRIVATE -fsanitize=thread)
  target_link_libraries(millrace_cpu_race_tests PRIVATE
    DNNL::dnnl hwy::hwy utf8proc::utf8proc millrace_fixtures millrace_warnings
    Catch2::Catch2WithMain)

  add_test(NAME millrace_cpu_race_tests_build COMMAND
    ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target millrace_cpu_race_tests)
  set_tests_properties(millrace_cpu_race_tests_build PROPERTIES
    FIXTURES_SETUP cpu_races LABELS full RUN_SERIAL ON TIMEOUT 3600)
  add_test(NAME millrace_cpu_race_tests COMMAND millrace_cpu_race_tests)
  set_tests_properties(millrace_cpu_race_tests PROPERTIES FIXTURES_REQUIRED cpu_races LABELS full
    ENVIRONMENT "MILLRACE_TEST_DEVICES=cpu:3;TSAN_OPTIONS=halt_on_error=1" TIMEOUT 3600)
endif()
