find_package(HighFive REQUIRED)

millrace_test(models_test
  SOURCES checkpoint_test.cpp parameters_test.cpp schedules_test.cpp
  LIBRARIES millrace_fixtures HighFive::HighFive)

target_sources(millrace_device_tests PRIVATE functions_test.cpp general_layers_test.cpp group_norm_test.cpp
  tape_test.cpp)

millrace_test(weights_test
  SOURCES safetensors_test.cpp weight_import_test.cpp
  LIBRARIES millrace_dataset_helpers)

target_sources(weights_test PRIVATE gpt2_folder_test.cpp llama_folder_test.cpp token_sampling_test.cpp)
target_sources(millrace_device_tests PRIVATE generator_test.cpp gpt2_test.cpp llama_test.cpp)
target_sources(millrace_device_tests PRIVATE vit_test.cpp)
target_sources(millrace_device_cases PRIVATE sequence_layers_test.cpp)
target_sources(millrace_device_tests PRIVATE loss_functions_test.cpp)

add_executable(language_driver language_driver.cpp)
target_link_libraries(language_driver PRIVATE millrace millrace_warnings)
add_test(NAME gpt2_matches_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/gpt2_peer_test.py $<TARGET_FILE:language_driver>)
set_tests_properties(gpt2_matches_hugging_face PROPERTIES LABELS peers TIMEOUT 600 SKIP_RETURN_CODE 4)
