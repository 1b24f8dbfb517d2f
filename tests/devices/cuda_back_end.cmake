if(NOT MILLRACE_HAS_CUDA)
  return()
endif()

millrace_test(millrace_cuda_behaviour_tests
              SOURCES cuda_behaviour_test.cpp cuda_images_test.cpp cuda_sequences_test.cpp
              LIBRARIES millrace_cuda_mocks)
target_compile_definitions(millrace_cuda_behaviour_tests PRIVATE
  MOCKED_BACK_END="$<TARGET_FILE:millrace_cuda_mocked>")
add_dependencies(millrace_cuda_behaviour_tests millrace_cuda_mocked)

# What nvcc makes of the kernels, which no run on the host can show.
millrace_nvcc_command(nvcc)
add_test(NAME millrace_cuda_code
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/cuda_code_test.sh
          ${PROJECT_SOURCE_DIR}/devices/cuda/kernels ${nvcc})
set_tests_properties(millrace_cuda_code PROPERTIES TIMEOUT 900)

# The real cuDNN keeps memory that a leak check would report.
if(NOT MILLRACE_SANITIZE)
  set(planner "/(check|handle|cudnn/(attention_graph|descriptor|engines|graph|limits|plan_cache|problem))[.]cpp")
  millrace_test(millrace_cuda_planning_tests HAS_FULL
    SOURCES cuda_planning/planning_test.cpp cuda_planning/recorder.cpp
    LIBRARIES millrace_cuda_headers $<FILTER:$<TARGET_OBJECTS:millrace_cuda_host>,INCLUDE,${planner}>
              ${MILLRACE_CUDNN} ${MILLRACE_CUDART} ${CMAKE_DL_LIBS})
  add_dependencies(millrace_cuda_planning_tests millrace_cuda_host)
  get_filename_component(toolkit_libraries ${MILLRACE_CUDART} DIRECTORY)
  file(GLOB stubs ${toolkit_libraries}/stubs/libcuda.so
       ${toolkit_libraries}/../targets/*/lib/stubs/libcuda.so)
  list(POP_FRONT stubs stub)
  target_compile_definitions(millrace_cuda_planning_tests PRIVATE
    GPU_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cuda_planning" DRIVER_STUB="${stub}")

  # A program of its own, since it needs another libcuda.
  add_library(millrace_planning_driver MODULE cuda_planning/driver.cpp)
  target_link_options(millrace_planning_driver PRIVATE LINKER:-soname,libcuda.so.1)
  set_target_properties(millrace_planning_driver PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cuda_planning)
  millrace_test(millrace_attention_planning_tests HAS_FULL SOURCES cuda_planning/attention_test.cpp
    LIBRARIES millrace_cuda_headers $<FILTER:$<TARGET_OBJECTS:millrace_cuda_host>,INCLUDE,${planner}>
              ${MILLRACE_CUDNN} ${MILLRACE_CUDART} ${CMAKE_DL_LIBS})
  add_dependencies(millrace_attention_planning_tests millrace_cuda_host millrace_planning_driver)
  target_compile_definitions(millrace_attention_planning_tests PRIVATE
    GPU_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cuda_planning"
    PLANNING_DRIVER="$<TARGET_FILE:millrace_planning_driver>")

  # The entries above are for the H100.
  foreach(card t4 a100 rtx4090 rtx5090 b200)
    foreach(program millrace_cuda_planning_tests millrace_attention_planning_tests)
      add_test(NAME ${program}_${card} COMMAND ${program})
      add_test(NAME ${program}_${card}_full COMMAND ${program} "[full]")
      set_tests_properties(${program}_${card} ${program}_${card}_full PROPERTIES
        TIMEOUT 900 SKIP_RETURN_CODE 4 ENVIRONMENT MILLRACE_TEST_CARD=${card})
      set_tests_properties(${program}_${card}_full PROPERTIES LABELS full)
    endforeach()
  endforeach()
endif()

# The device suite on the machine's own GPUs. Without a driver it shows as skipped.
if(NOT MILLRACE_SANITIZE)
  add_test(NAME millrace_device_tests_real_gpus COMMAND sh -c
    [[test -e /dev/nvidiactl || test -e /dev/dxg || exit 4; MILLRACE_TEST_DEVICES=cuda exec "$0"]]
    $<TARGET_FILE:millrace_device_tests>)
  set_tests_properties(millrace_device_tests_real_gpus PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 4)
endif()
