find_package(OpenCV REQUIRED COMPONENTS core imgcodecs)

target_sources(millrace PRIVATE
  ../image_codec.cpp codecs.cpp contrast.cpp decoder_module.cpp encode.cpp exif.cpp headers.cpp
  footprint.cpp
  heif.cpp huffman_scan.cpp huffman_table.cpp jpeg.cpp opencv.cpp png.cpp pnm.cpp stored_image.cpp)
target_link_libraries(millrace PRIVATE ${CMAKE_DL_LIBS})
millrace_optimise_less(-Og
  codecs.cpp decoder_module.cpp encode.cpp headers.cpp heif.cpp opencv.cpp png.cpp)
millrace_optimise_less(-O1 contrast.cpp)

# OpenCV needs some forty libraries, so it is loaded only when a file calls for it.
add_library(millrace_opencv MODULE opencv_module.cpp)
target_link_libraries(millrace_opencv PRIVATE
  millrace_headers millrace_warnings opencv_core opencv_imgcodecs)
target_compile_options(millrace_opencv PRIVATE -O1)
add_dependencies(millrace millrace_opencv)

# So is libheif, with its two video decoders. Its package matches only an exact version.
find_package(libheif)
if(libheif_FOUND AND libheif_VERSION VERSION_GREATER_EQUAL 1.19)
  add_library(millrace_heif MODULE heif_module.cpp)
  target_link_libraries(millrace_heif PRIVATE millrace_headers millrace_warnings heif)
  target_compile_options(millrace_heif PRIVATE -Og)
  add_dependencies(millrace millrace_heif)
else()
  message(WARNING "There is no libheif 1.19 or later, so AVIF and HEIC files will be refused")
endif()
