# With MILLRACE_FUZZ, this is the whole project: the targets and their parsers, under libFuzzer.
# Otherwise the same targets are linked to the library, and a test runs their seeds.
find_package(libjpeg-turbo 3 REQUIRED)
find_package(ZLIB REQUIRED)
file(GLOB targets CONFIGURE_DEPENDS *_target.cpp)
list(APPEND targets libfuzzer.cpp target.cpp)

if(NOT MILLRACE_FUZZ)
  millrace_test(fuzz_test SOURCES ${targets} seeds_test.cpp
    LIBRARIES libjpeg-turbo::turbojpeg ZLIB::ZLIB)
  millrace_unity(fuzz_test)
  return()
endif()

foreach(package CURL LibArchive libdeflate nlohmann_json OpenSSL utf8proc)
  find_package(${package} REQUIRED)
endforeach()
find_library(iconv iconv REQUIRED)
find_library(pcre2 pcre2-8 REQUIRED)

# With all that they call. A symbol that the linker misses has its file added here.
set(parsers
  datasets/csv/*.cpp datasets/csv.cpp datasets/table.cpp datasets/table_encoding.cpp
  datasets/dataset.cpp datasets/classes.cpp datasets/folders/name_meaning.cpp datasets/folders/listing.cpp
  datasets/formats/cifar_batch.cpp datasets/formats/class_*.cpp datasets/formats/digit_set.cpp
  datasets/formats/digit_table.cpp datasets/formats/idx.cpp datasets/formats/image_index.cpp
  datasets/formats/label_*.cpp datasets/formats/npy.cpp datasets/formats/pickle*.cpp
  datasets/formats/unicode_names.cpp
  datasets/images/codecs.cpp datasets/images/exif.cpp datasets/images/headers.cpp
  datasets/images/huffman_*.cpp datasets/images/jpeg.cpp
  datasets/io/input_file.cpp datasets/io/records.cpp datasets/io/text_file.cpp datasets/io/checksum.cpp
  datasets/io/file_kind.cpp datasets/io/watched_file.cpp datasets/io/mounted_tree.cpp
  datasets/io/local_path.cpp datasets/io/raw_input.cpp datasets/io/unpacker.cpp
  datasets/formats/synsets.cpp datasets/shards/zip_reader.cpp datasets/shards/shard_stream.cpp
  datasets/shards/shard_names.cpp datasets/shards/shard_series.cpp
  datasets/shards/sample_*.cpp datasets/shards/tar_*.cpp datasets/folders/imagenet_layout.cpp
  datasets/parquet/cell_text.cpp datasets/parquet/parquet_file.cpp datasets/parquet/parquet_table.cpp
  datasets/parquet/table_parts.cpp datasets/io/module_entry.cpp datasets/net/*.cpp datasets/store/*.cpp
  datasets/text/bpe.cpp datasets/text/data_file.cpp datasets/text/documents.cpp
  datasets/text/json_document.cpp datasets/text/parquet_rows.cpp
  datasets/text/data_files.cpp datasets/text/json_records.cpp datasets/text/nanogpt_meta.cpp
  datasets/text/text_reader.cpp datasets/text/token_file.cpp
  datasets/text/token_stream.cpp datasets/text/tokenizer_state.cpp
  datasets/text/vocabulary_*.cpp datasets/text/windows.cpp datasets/text/word_rules.cpp
  datasets/text/chat.cpp datasets/text/jinja*.cpp
  datasets/text/split_names.cpp datasets/tokenizer.cpp
  base/*.cpp base/detail/*.cpp devices/random.cpp
  devices/cpu/host_memory.cpp devices/shape.cpp devices/tensor.cpp
  models/detail/safetensors_header.cpp models/gpt2.cpp models/gpt2_folder.cpp models/llama*.cpp
  models/detail/model_config.cpp
  models/parameters.cpp models/safetensors.cpp devices/backend/library_folder.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB parsers CONFIGURE_DEPENDS ${parsers})

add_executable(fuzzer ${parsers} ${targets})
set_target_properties(fuzzer PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
target_include_directories(fuzzer PRIVATE ..)
target_link_libraries(fuzzer PRIVATE millrace_headers fmt::fmt ${iconv} ${pcre2} LibArchive::LibArchive
  CURL::libcurl libdeflate::libdeflate_shared libjpeg-turbo::jpeg libjpeg-turbo::turbojpeg
  nlohmann_json::nlohmann_json OpenSSL::Crypto utf8proc::utf8proc ZLIB::ZLIB)
# These files also hold functions that download and write, whose own callees are left out.
target_compile_options(fuzzer PRIVATE -fsanitize=fuzzer -ffunction-sections -fdata-sections)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--gc-sections,-z,start-stop-gc)
