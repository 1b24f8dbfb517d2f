
# These run the real program.
add_library(millrace_test_program STATIC program.cpp tiny_runs.cpp)
target_link_libraries(millrace_test_program PUBLIC millrace_dataset_helpers)
target_compile_definitions(millrace_test_program
  PUBLIC MILLRACE_PROGRAM="$<TARGET_FILE:millrace_cli>")
millrace_share_precompiled(millrace_test_support millrace_test_program)
add_dependencies(millrace_test_program millrace_cli)

# Data and weights in the forms that users have them in.
millrace_test(user_data_test PARTS 2
  SOURCES user_data/digits_test.cpp user_data/finetune_test.cpp user_data/scores_test.cpp
          user_data/image_layouts_test.cpp user_data/pixels_test.cpp
          user_data/tables_test.cpp user_data/text_test.cpp user_data/tokenizers_test.cpp
          user_data/vit_test.cpp user_data/weights_test.cpp
  LIBRARIES millrace_test_program millrace_fixtures millrace_loopback_server millrace_parquet_writer)

millrace_test(shard_runs_test SOURCES shards_test.cpp
  LIBRARIES millrace_test_program millrace_fixtures millrace_minio millrace_parquet_writer
            millrace_dataset_helpers)

millrace_test(program_test HAS_FULL PARTS 6
  SOURCES airbench_test.cpp average_test.cpp image_input_test.cpp mnist_test.cpp regression_test.cpp resnet_test.cpp
          resume_test.cpp usage_test.cpp
  LIBRARIES millrace_test_program millrace_fixtures millrace_loopback_server)
if(MILLRACE_HAS_CUDA)
  target_sources(program_test PRIVATE cuda_test.cpp)
  target_compile_definitions(program_test PRIVATE
    MOCKED_BACK_END="$<TARGET_FILE:millrace_cuda_mocked>")
  add_dependencies(program_test millrace_cuda_mocked)
endif()

add_library(counted_memory MODULE counted_memory.cpp)
target_link_libraries(counted_memory PRIVATE millrace_warnings)
target_compile_options(counted_memory PRIVATE -fno-sanitize=all)
target_link_options(counted_memory PRIVATE -fno-sanitize=all)
millrace_test(cure_test SOURCES cure_test.cpp LIBRARIES millrace_test_program)

millrace_test(forecast_test HAS_FULL SOURCES forecast_test.cpp LIBRARIES millrace_test_program)
target_compile_definitions(forecast_test PRIVATE COUNTED_MEMORY="$<TARGET_FILE:counted_memory>")
add_dependencies(forecast_test counted_memory)
if(MILLRACE_HAS_CUDA)
  target_compile_definitions(forecast_test PRIVATE
    MOCKED_BACK_END="$<TARGET_FILE:millrace_cuda_mocked>")
  add_dependencies(forecast_test millrace_cuda_mocked)
endif()

add_test(NAME checkpoint_loads_in_pytorch COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint_peer_test.py $<TARGET_FILE:millrace_cli>)
set_tests_properties(checkpoint_loads_in_pytorch PROPERTIES LABELS peers TIMEOUT 300 SKIP_RETURN_CODE 4)

target_sources(program_test PRIVATE gpt2_test.cpp hang_test.cpp profile_test.cpp report_test.cpp
                                    llama_test.cpp optimizers_test.cpp tuning_test.cpp)
add_test(NAME gpt2_is_that_of_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with transformers}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/gpt2_peer_test.py $<TARGET_FILE:millrace_cli>)
add_test(NAME llama_is_that_of_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with transformers}" -B "$0" "$@"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/llama_peer_test.py $<TARGET_FILE:millrace_cli>
  $<TARGET_FILE:language_driver>)
set_tests_properties(gpt2_is_that_of_hugging_face llama_is_that_of_hugging_face PROPERTIES
  LABELS peers TIMEOUT 900 SKIP_RETURN_CODE 4)

foreach(reader browser tensorboard)
  add_test(NAME report_opens_in_${reader} COMMAND sh -c
    [["${MILLRACE_PEERS_PYTHON:?must name a Python with TensorBoard}" -B "$0" "$@"]]
    ${CMAKE_CURRENT_SOURCE_DIR}/report_peer_test.py $<TARGET_FILE:millrace_cli> ${reader})
  set_tests_properties(report_opens_in_${reader} PROPERTIES
    LABELS peers TIMEOUT 300 SKIP_RETURN_CODE 4)
endforeach()

add_test(NAME finetuning_reaches_the_probe COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with timm}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/finetune_peer_test.py $<TARGET_FILE:millrace_cli>)
set_tests_properties(finetuning_reaches_the_probe PROPERTIES
  LABELS peers TIMEOUT 1800 SKIP_RETURN_CODE 4)

if(MILLRACE_HAS_CUDA)
  add_test(NAME gpu_benchmark_runs_on_the_mocks COMMAND sh -c
    [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$@"]]
    ${PROJECT_SOURCE_DIR}/bench/gpu.py --tiny --cases [streams] --apps cifar gpt2 llama --modes eager
    --peer-device cpu --seconds 0.1)
  set(mocked MILLRACE_PROGRAM=$<TARGET_FILE:millrace_cli> MILLRACE_DOUBLES_DEVICES=2
              MILLRACE_CUDA_BACK_END=$<TARGET_FILE:millrace_cuda_mocked>)
  set_tests_properties(gpu_benchmark_runs_on_the_mocks PROPERTIES
    LABELS peers TIMEOUT 900 ENVIRONMENT "${mocked}"
    FAIL_REGULAR_EXPRESSION "There is no GPU")
endif()

include(examples.cmake)
add_dependencies(forecast_test own_app mixup)
target_compile_definitions(forecast_test PRIVATE
  OWN_APP="$<TARGET_FILE:own_app>" MIXUP="$<TARGET_FILE:mixup>")
include(ranks.cmake)
include(reliability.cmake)

add_executable(resnet_logits resnet_logits.cpp)
target_link_libraries(resnet_logits PRIVATE millrace millrace_warnings)
target_compile_options(resnet_logits PRIVATE -O0)
foreach(part published trained)
  add_test(NAME ${part}_resnets_match_torchvision COMMAND sh -c
    [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$@"]]
    ${CMAKE_CURRENT_SOURCE_DIR}/resnet_peer_test.py $<TARGET_FILE:millrace_cli>
    $<TARGET_FILE:resnet_logits> ${part})
  set_tests_properties(${part}_resnets_match_torchvision PROPERTIES
    LABELS peers TIMEOUT 900 SKIP_RETURN_CODE 4)
endforeach()
foreach(part published exchanged)
  add_test(NAME ${part}_vits_match_transformers COMMAND sh -c
    [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0" "$@"]]
    ${CMAKE_CURRENT_SOURCE_DIR}/vit_peer_test.py $<TARGET_FILE:millrace_cli> ${part})
  set_tests_properties(${part}_vits_match_transformers PROPERTIES
    LABELS peers TIMEOUT 900 SKIP_RETURN_CODE 4 ENVIRONMENT HF_HUB_OFFLINE=1)
endforeach()
