find_package(dnnl 3.11 REQUIRED)
find_package(hwy REQUIRED)

# The arithmetic, which has compiler settings of its own.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  *_loops.cpp *matmul.cpp convolution/*.cpp sequences/*.cpp)
add_library(millrace_cpu_kernels OBJECT ${families}
  batch_norm.cpp elementwise.cpp general.cpp host_memory.cpp images.cpp kernels.cpp linear.cpp
  losses.cpp muon.cpp onednn.cpp ordered_sum.cpp panels.cpp scratch_forecast.cpp updates.cpp)
target_link_libraries(millrace_cpu_kernels PRIVATE millrace_headers millrace_warnings DNNL::dnnl hwy::hwy)
# Highway builds each loop for SSE2, AVX2 and AVX-512, or for NEON. The other x86 targets would add
# nothing to these loops, and the matmul's tiles need vectors of a fixed size.
target_compile_definitions(millrace_cpu_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1)|HWY_ALL_SVE|HWY_RVV)")
# Fusing only where the code says so keeps a loop's tail and its body on the same bits.
target_compile_options(millrace_cpu_kernels PRIVATE -ffp-contract=off)
millrace_precompile(millrace_cpu_kernels)

millrace_unity(millrace_cpu_kernels)
# Highway includes each of these again for every instruction set.
set_source_files_properties(
  elementwise_loops.cpp function_loops.cpp image_loops.cpp row_loops.cpp small_matmul.cpp
  update_loops.cpp convolution/complex_loops.cpp convolution/fft_loops.cpp
  convolution/loops.cpp sequences/loops.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Beside the baseline, these are only for AVX-512 with BF16, which Highway calls ZEN4.
set_source_files_properties(convolution/complex_loops.cpp convolution/fft_loops.cpp PROPERTIES COMPILE_OPTIONS
  "-UHWY_DISABLED_TARGETS;-DHWY_DISABLED_TARGETS=(~(HWY_AVX3_ZEN4|HWY_SSE2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
set_source_files_properties(ordered_sum.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
target_link_libraries(millrace PRIVATE millrace_cpu_kernels)
