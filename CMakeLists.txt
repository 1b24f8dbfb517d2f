cmake_minimum_required(VERSION 3.25)
project(Millrace VERSION 0.1.0 LANGUAGES C CXX)

option(MILLRACE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MILLRACE_FUZZ "Build only the parsers, with their libFuzzer targets; needs Clang" OFF)
set(MILLRACE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF or AUTO (where nvcc is found)")
set(MILLRACE_MPI AUTO CACHE STRING "Build the MPI module: ON, OFF or AUTO (where MPI is found)")
set(MILLRACE_SANITIZE "" CACHE STRING "Sanitizers for the whole build, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Settings)
include(FormatOnce)
include(JoinSources)
include(Precompile)

if(MILLRACE_FUZZ)
  add_subdirectory(tests/fuzz)
  return()
endif()

# Each folder adds its own sources and dependencies to this one library.
add_library(millrace SHARED)
add_library(Millrace::millrace ALIAS millrace)
target_link_libraries(millrace PUBLIC millrace_headers PRIVATE millrace_warnings)
if(NOT PROJECT_IS_TOP_LEVEL)
  # A linker with a sysroot does not follow the library's own run path.
  target_link_options(millrace INTERFACE LINKER:--allow-shlib-undefined)
endif()
millrace_precompile(millrace)

foreach(folder IN LISTS MILLRACE_FOLDERS)
  add_subdirectory(${folder})
endforeach()

# Nothing replaces the library's functions from outside, and knowing so saves the compiler time.
foreach(target millrace millrace_setup)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden;-fno-semantic-interposition>")
endforeach()
foreach(target millrace millrace_cli millrace_cpu_maths millrace_setup)
  millrace_join_sources(${target})
endforeach()

if(MILLRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

include(Install)
