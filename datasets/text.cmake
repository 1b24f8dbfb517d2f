# Text: tokenizers, token files and windows.
find_package(nlohmann_json 3.11 REQUIRED)
find_package(TBB REQUIRED)
# Most systems' PCRE2 comes without a CMake package.
find_path(MILLRACE_PCRE2_INCLUDE pcre2.h REQUIRED)
find_library(MILLRACE_PCRE2_LIBRARY pcre2-8 REQUIRED)
add_library(millrace_pcre2 UNKNOWN IMPORTED GLOBAL)
set_target_properties(millrace_pcre2 PROPERTIES
  IMPORTED_LOCATION ${MILLRACE_PCRE2_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${MILLRACE_PCRE2_INCLUDE})
set(text_set_up
  text_data.cpp tokenizer.cpp text/data_files.cpp text/digest.cpp text/file_parts.cpp
  text/npy_header.cpp
  text/cache_entries.cpp text/nanogpt_meta.cpp text/open_tokens.cpp text/token_cache.cpp
  text/user_file.cpp text/vocabulary_input.cpp text/vocabulary_output.cpp
  text/tokenizer_clues.cpp text/vocabulary_file.cpp)
target_sources(millrace PRIVATE ${text_set_up}
  io/encoding.cpp text/bpe.cpp text/documents.cpp text/json_records.cpp
  text/text_reader.cpp text/token_file.cpp text/token_stream.cpp
  text/tokenize.cpp text/tokenizer_state.cpp text/utf8.cpp text/windows.cpp text/words.cpp)
target_link_libraries(millrace PRIVATE
  nlohmann_json::nlohmann_json TBB::tbb millrace_pcre2)
millrace_optimise_less(-Og ${text_set_up})
