add_executable(print_tokens print_tokens.cpp)
target_link_libraries(print_tokens PRIVATE millrace_test_support)
millrace_share_precompiled(millrace_test_support print_tokens)

add_library(millrace_texts STATIC texts.cpp)
target_link_libraries(millrace_texts
  PUBLIC millrace_dataset_helpers millrace_loopback_server)
millrace_share_precompiled(millrace_test_support millrace_texts)

millrace_test(text_test
  SOURCES documents_test.cpp text_data_test.cpp text_folders_test.cpp text_reader_test.cpp
          llama_tokenizers_test.cpp token_files_test.cpp tokenizer_settings_test.cpp tokenizer_test.cpp
  LIBRARIES millrace_texts)
target_compile_definitions(text_test PRIVATE PRINT_TOKENS="$<TARGET_FILE:print_tokens>")
add_dependencies(text_test print_tokens)

millrace_test(text_shards_test
  SOURCES remote_text_test.cpp resume_test.cpp shard_workers_test.cpp text_shards_test.cpp
  LIBRARIES millrace_texts millrace_parquet_writer millrace_minio)
millrace_unity(text_shards_test)

add_test(NAME text_shards_give_the_ids_of_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with datasets}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/text_shards_peer_test.py $<TARGET_FILE:print_tokens>)
add_test(NAME tokens_are_those_of_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with transformers}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/tokenizer_peer_test.py $<TARGET_FILE:print_tokens>)
add_test(NAME llama_tokens_are_those_of_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with transformers}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/llama_tokenizers_peer_test.py $<TARGET_FILE:print_tokens>)
set_tests_properties(tokens_are_those_of_hugging_face text_shards_give_the_ids_of_hugging_face
  llama_tokens_are_those_of_hugging_face
  PROPERTIES LABELS peers TIMEOUT 600 SKIP_RETURN_CODE 4)
