# Finds CUDA 12 or 13, cuBLASLt, cuDNN and NCCL as MILLRACE_CUDA asks, and sets MILLRACE_HAS_CUDA.
#
# nvcc runs from custom commands. CMake's CUDA language would add seconds to every first configure,
# also on machines that never build the back end, and its finder expects files that a toolkit made
# of pip's wheels lacks.
include_guard(GLOBAL)

set(MILLRACE_CUDA_ARCHITECTURES 75 80 90 100 120 CACHE STRING
    "Compute capabilities to compile for; the last also gets PTX, for newer GPUs")

# Sets `problem` to what is missing, or to nothing.
function(millrace_find_cuda problem)
  find_program(MILLRACE_NVCC nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
  if(NOT MILLRACE_NVCC)
    set(${problem} "nvcc was not found (set CUDA_HOME)" PARENT_SCOPE)
    return()
  endif()

  # nvcc may be a link or a script; a dry run tells where its toolkit is.
  file(REAL_PATH ${MILLRACE_NVCC} nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release (12\\.[89]|13\\.)")
    set(${problem} "${MILLRACE_NVCC} is not from CUDA 12.8 to 13 (set CUDA_HOME)" PARENT_SCOPE)
    unset(MILLRACE_NVCC CACHE)
    return()
  endif()
  string(SUBSTRING ${CMAKE_MATCH_1} 0 2 major)
  execute_process(COMMAND ${nvcc} --dryrun -ccbin ${CMAKE_CXX_COMPILER} -E -x cu /dev/null
                  OUTPUT_QUIET ERROR_VARIABLE steps)
  if(steps MATCHES "#\\$ TOP=([^\n]+)")
    file(REAL_PATH ${CMAKE_MATCH_1} root)
  else()
    get_filename_component(root ${nvcc}/../.. ABSOLUTE)
  endif()
  set(MILLRACE_NVCC_COMMAND ${nvcc} CACHE INTERNAL "")

  file(GLOB targets ${root}/targets/*)
  set(hints HINTS ${root} ${targets} ${NCCL_ROOT} ENV NCCL_ROOT ${root}/../nccl
            ${CUDNN_ROOT} ENV CUDNN_ROOT ${root}/../cudnn)
  find_path(MILLRACE_CUDA_INCLUDE cuda_runtime_api.h ${hints} PATH_SUFFIXES include)
  find_path(MILLRACE_CUBLAS_INCLUDE cublasLt.h ${hints} PATH_SUFFIXES include)
  find_path(MILLRACE_NVTX_INCLUDE nvtx3/nvToolsExt.h ${hints} PATH_SUFFIXES include)
  find_file(MILLRACE_NCCL_HEADER nccl.h ${hints} PATH_SUFFIXES include)
  find_path(MILLRACE_CUDNN_INCLUDE cudnn_graph.h ${hints} PATH_SUFFIXES include)
  find_library(MILLRACE_CUDART libcudart.so.${major} ${hints} PATH_SUFFIXES lib64 lib)
  find_library(MILLRACE_CUBLAS libcublasLt.so.${major} ${hints} PATH_SUFFIXES lib64 lib)
  find_library(MILLRACE_CUDNN libcudnn.so.9 ${hints} PATH_SUFFIXES lib64 lib)
  find_library(MILLRACE_NCCL libnccl.so.2 ${hints} PATH_SUFFIXES lib64 lib)

  set(${problem} "" PARENT_SCOPE)
  if(NOT (MILLRACE_CUDA_INCLUDE AND MILLRACE_CUDART))
    set(${problem} "the CUDA runtime is not in ${root}" PARENT_SCOPE)
  elseif(NOT (MILLRACE_CUBLAS_INCLUDE AND MILLRACE_CUBLAS))
    set(${problem} "cuBLASLt is not in ${root}" PARENT_SCOPE)
  elseif(NOT MILLRACE_NVTX_INCLUDE)
    set(${problem} "NVTX's headers are not in ${root}" PARENT_SCOPE)
  elseif(NOT (MILLRACE_NCCL_HEADER AND MILLRACE_NCCL))
    set(${problem} "NCCL was not found (install it, or set NCCL_ROOT)" PARENT_SCOPE)
  elseif(NOT (MILLRACE_CUDNN_INCLUDE AND MILLRACE_CUDNN))
    set(${problem} "cuDNN 9 was not found (install it, or set CUDNN_ROOT)" PARENT_SCOPE)
  endif()
endfunction()

# Sets `command` to nvcc with all its options but the architectures.
function(millrace_nvcc_command command)
  set(${command} ${MILLRACE_NVCC_COMMAND}
    -std=c++20 -O3 -ccbin ${CMAKE_CXX_COMPILER} -I${PROJECT_BINARY_DIR}/include
    # The generator and the update rule are constexpr functions that the CPU runs too.
    --expt-relaxed-constexpr
    # Or an element's bits would depend on whether it lies in a pack. Kernels call fmaf themselves.
    --fmad=false
    -Werror=all-warnings
    -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Werror,-Wno-missing-field-initializers
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error
    PARENT_SCOPE)
endfunction()

# Compiles CUDA sources with nvcc and adds their objects to `target`.
function(millrace_add_kernels target)
  millrace_nvcc_command(nvcc)
  foreach(architecture IN LISTS MILLRACE_CUDA_ARCHITECTURES)
    list(APPEND nvcc -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET MILLRACE_CUDA_ARCHITECTURES -1 newest)
  list(APPEND nvcc -gencode=arch=compute_${newest},code=compute_${newest})

  foreach(source IN LISTS ARGN)
    get_filename_component(name ${source} NAME)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${nvcc}
              -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source} DEPFILE ${object}.d
      # ccache makes the depfile's paths relative to this folder, and CMake reads them so.
      WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
      COMMENT "Building CUDA object ${name}.o" VERBATIM)
    target_sources(${target} PRIVATE ${object})
  endforeach()
endfunction()

set(MILLRACE_HAS_CUDA OFF CACHE INTERNAL "Whether the CUDA back end can be built")
string(TOUPPER "${MILLRACE_CUDA}" cuda_wanted)
if(NOT cuda_wanted)
  return()
endif()

millrace_find_cuda(cuda_problem)
if(cuda_problem AND cuda_wanted STREQUAL "AUTO")
  message(STATUS "No CUDA back end: ${cuda_problem}")
  return()
elseif(cuda_problem)
  message(FATAL_ERROR "MILLRACE_CUDA is ${MILLRACE_CUDA}, but ${cuda_problem}")
endif()
set(MILLRACE_HAS_CUDA ON CACHE INTERNAL "Whether the CUDA back end can be built")

# NCCL's and cuDNN's headers may be in /usr/include, whose others must not hide the compiler's own.
set(linked_include ${PROJECT_BINARY_DIR}/nccl/include)
file(MAKE_DIRECTORY ${linked_include})
file(GLOB cudnn_headers ${MILLRACE_CUDNN_INCLUDE}/cudnn*.h)
foreach(header IN LISTS MILLRACE_NCCL_HEADER cudnn_headers)
  get_filename_component(name ${header} NAME)
  file(CREATE_LINK ${header} ${linked_include}/${name} SYMBOLIC)
endforeach()

add_library(millrace_cuda_headers INTERFACE)
target_include_directories(millrace_cuda_headers SYSTEM INTERFACE
  ${linked_include} ${MILLRACE_CUDA_INCLUDE} ${MILLRACE_CUBLAS_INCLUDE} ${MILLRACE_NVTX_INCLUDE})
if(EXISTS ${MILLRACE_CUDA_INCLUDE}/cccl)
  target_include_directories(millrace_cuda_headers SYSTEM INTERFACE ${MILLRACE_CUDA_INCLUDE}/cccl)
endif()
