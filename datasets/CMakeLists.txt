find_package(CURL 7.87 REQUIRED)
find_package(libdeflate REQUIRED)
find_package(libjpeg-turbo 3 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

# Where GNU libiconv is installed, its header hides the C library's, so it must be linked too.
find_library(MILLRACE_GNU_ICONV iconv)
if(MILLRACE_GNU_ICONV)
  set(Iconv_IS_BUILT_IN OFF)
endif()
find_package(Iconv REQUIRED)

add_subdirectory(images)

target_sources(millrace PRIVATE
  classes.cpp dataset.cpp digit_files.cpp download.cpp drawn_digits.cpp image_array.cpp mnist.cpp
  memory_claim.cpp sampler.cpp
  formats/digit_arrays.cpp formats/digit_set.cpp formats/digit_table.cpp
  formats/idx.cpp formats/mnist_folder.cpp formats/npy.cpp
  images/digit.cpp
  io/input_file.cpp io/records.cpp io/stored_text.cpp io/text.cpp io/watched_file.cpp
  net/cache_files.cpp net/checksum.cpp net/transfer.cpp hub.cpp net/hub_cache.cpp
  net/hub_server.cpp net/resumable_file.cpp net/retry.cpp)
target_link_libraries(millrace PRIVATE
  CURL::libcurl Iconv::Iconv libdeflate::libdeflate_shared libjpeg-turbo::jpeg OpenSSL::Crypto
  PNG::PNG ZLIB::ZLIB)
millrace_optimise_less(-Og
  digit_files.cpp download.cpp mnist.cpp
  formats/mnist_folder.cpp formats/npy.cpp net/cache_files.cpp net/checksum.cpp
  net/transfer.cpp hub.cpp net/hub_cache.cpp
  net/hub_server.cpp net/resumable_file.cpp net/retry.cpp)
millrace_optimise_less(-O1 formats/digit_arrays.cpp formats/digit_set.cpp formats/digit_table.cpp)

add_subdirectory(augment)

include(image_data.cmake)
include(tables.cmake)
include(text.cmake)
