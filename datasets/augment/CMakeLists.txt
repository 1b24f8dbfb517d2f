find_package(hwy REQUIRED)

add_library(millrace_image_loops OBJECT
  colour_loops.cpp grid_loops.cpp level_loops.cpp resample_loops.cpp warp_loops.cpp)
target_link_libraries(millrace_image_loops PRIVATE millrace_headers millrace_warnings hwy::hwy)
# Highway builds each loop for SSE2 and AVX2, or for NEON.
target_compile_definitions(millrace_image_loops PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX2-1)|HWY_ALL_SVE|HWY_RVV)")
# A multiply-add is fused only where Pillow or PyTorch fuses it, since it rounds otherwise.
target_compile_options(millrace_image_loops PRIVATE -ffp-contract=off -ftree-vectorize)
target_link_libraries(millrace PRIVATE millrace_image_loops)
