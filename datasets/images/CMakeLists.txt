find_package(OpenCV REQUIRED COMPONENTS core imgcodecs)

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
