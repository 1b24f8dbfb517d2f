find_package(CURL 7.87 REQUIRED)
find_package(LibArchive 3.4 REQUIRED)
find_package(libdeflate REQUIRED)
find_package(libjpeg-turbo 3 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

# Most systems' PCRE2 comes without a CMake package.
find_path(MILLRACE_PCRE2_INCLUDE pcre2.h REQUIRED)
find_library(MILLRACE_PCRE2_LIBRARY pcre2-8 REQUIRED)
target_include_directories(millrace_needs SYSTEM INTERFACE ${MILLRACE_PCRE2_INCLUDE})
target_link_libraries(millrace_needs INTERFACE
  CURL::libcurl LibArchive::LibArchive libdeflate::libdeflate_shared
  libjpeg-turbo::jpeg OpenSSL::Crypto ${MILLRACE_PCRE2_LIBRARY} PNG::PNG ZLIB::ZLIB)

file(GLOB per_sample
  blocks.cpp classes.cpp dataset.cpp drawn_digits.cpp fetch_ahead.cpp
  image_array.cpp image_codec.cpp memory_claim.cpp
  sample*.cpp table.cpp
  augment/decode_image.cpp augment/filter.cpp augment/levels.cpp augment/padding.cpp
  augment/pixels.cpp augment/resample.cpp augment/warp.cpp
  csv/number.cpp csv/rows.cpp csv/standardize.cpp csv.cpp
  formats/cifar_batch.cpp formats/idx.cpp formats/hdf5/array_images.cpp formats/hdf5/lzf.cpp
  images/digit.cpp images/exif.cpp images/decode_memory.cpp images/huffman_*.cpp images/jpeg.cpp
  images/pnm.cpp images/stored_image.cpp
  io/input_file.cpp io/records.cpp io/text_file.cpp io/watched_file.cpp
  shards/member_samples.cpp shards/shard_blocks.cpp shards/webdataset.cpp shards/zip_reader.cpp
  store/block_file.cpp
  text/bpe.cpp text/documents.cpp text/json_records.cpp text/text_reader.cpp text/token_file.cpp
  text/token_stream.cpp text/token_writer.cpp text/tokenizer_state.cpp text/windows.cpp
  text/word_rules.cpp)
millrace_add_sources(${per_sample})
millrace_add_sources(SET_UP *.cpp */*.cpp */*/*.cpp
  EXCEPT ${per_sample} augment/*_loops.cpp */*_module.cpp)

add_subdirectory(augment)
add_subdirectory(images)
add_subdirectory(parquet)
