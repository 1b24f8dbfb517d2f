include(Cuda)
if(NOT MILLRACE_HAS_CUDA)
  return()
endif()

# The tests build the same sources against mocks of NVIDIA's libraries.
file(GLOB host_sources CONFIGURE_DEPENDS *.cpp cudnn/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
set(MILLRACE_CUDA_KERNEL_SOURCES ${kernel_sources} CACHE INTERNAL "")
target_compile_definitions(millrace_cuda_headers INTERFACE MILLRACE_VERSION="${PROJECT_VERSION}")

add_library(millrace_cuda_host OBJECT ${host_sources})
target_link_libraries(millrace_cuda_host PUBLIC millrace millrace_warnings millrace_cuda_headers
                      ${CMAKE_DL_LIBS})
target_compile_definitions(millrace_cuda_host PRIVATE CUDNN_WARN_DEPRECATED)
set_target_properties(millrace_cuda_host PROPERTIES CXX_VISIBILITY_PRESET hidden)
millrace_precompile(millrace_cuda_host)

# A plan on disk is valid only for the graph that these files describe.
foreach(source attention_graph.cpp engines.cpp graph.cpp graph.hpp problem.cpp problem.hpp)
  file(SHA1 ${CMAKE_CURRENT_SOURCE_DIR}/cudnn/${source} digest)
  string(SHA1 graphs "${graphs}${digest}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cudnn/${source})
endforeach()
set_source_files_properties(cudnn/plan_cache.cpp PROPERTIES
  COMPILE_DEFINITIONS MILLRACE_GRAPHS="${graphs}" SKIP_PRECOMPILE_HEADERS ON)

# The runtime loads the driver itself, so nothing links against libcuda.
add_library(millrace_cuda MODULE)
millrace_add_kernels(millrace_cuda ${kernel_sources})
target_link_libraries(millrace_cuda PRIVATE millrace_cuda_host
                      ${MILLRACE_CUDART} ${MILLRACE_CUBLAS} ${MILLRACE_CUDNN} ${MILLRACE_NCCL})
