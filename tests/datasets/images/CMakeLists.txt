millrace_test(image_codec_test HAS_FULL
  SOURCES formats_test.cpp heif_test.cpp jpeg_test.cpp pictures.cpp pixel_reading_test.cpp
  LIBRARIES millrace_dataset_helpers libjpeg-turbo::jpeg)
target_compile_definitions(image_codec_test PRIVATE
  PILLOW_CHECKSUMS="${CMAKE_CURRENT_SOURCE_DIR}/pillow_checksums.txt")

add_executable(decode_to_ppm decode_to_ppm.cpp)
target_link_libraries(decode_to_ppm PRIVATE millrace_dataset_helpers)
millrace_share_precompiled(millrace_test_support decode_to_ppm)
add_test(NAME images_decode_as_in_pillow COMMAND sh -c
  [["${MILLRACE_PEERS_PYTHON:?must name a Python with Pillow}" -B "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/pillow_peer_test.py $<TARGET_FILE:decode_to_ppm>)
set_tests_properties(images_decode_as_in_pillow PROPERTIES
  LABELS peers TIMEOUT 300 SKIP_RETURN_CODE 4)
