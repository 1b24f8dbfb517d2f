add_executable(print_tokens print_tokens.cpp)
target_link_libraries(print_tokens PRIVATE millrace_test_support)
millrace_share_precompiled(millrace_test_support print_tokens)

millrace_test(text_test
  SOURCES text_data_test.cpp text_reader_test.cpp token_files_test.cpp tokenizer_test.cpp texts.cpp
          tokenizer_settings_test.cpp
  LIBRARIES millrace_dataset_helpers millrace_loopback_server)
find_package(LibArchive REQUIRED)
target_sources(text_test PRIVATE documents_test.cpp text_folders_test.cpp)
target_link_libraries(text_test PRIVATE LibArchive::LibArchive)
target_compile_definitions(text_test PRIVATE PRINT_TOKENS="$<TARGET_FILE:print_tokens>")
add_dependencies(text_test print_tokens)

add_test(NAME tokens_are_those_of_hugging_face COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with transformers}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/tokenizer_peer_test.py $<TARGET_FILE:print_tokens>)
set_tests_properties(tokens_are_those_of_hugging_face PROPERTIES
  LABELS peers TIMEOUT 600 SKIP_RETURN_CODE 4)
