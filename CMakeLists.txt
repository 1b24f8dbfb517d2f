cmake_minimum_required(VERSION 3.25)
project(Millrace VERSION 0.1.0 LANGUAGES C CXX)

option(MILLRACE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MILLRACE_PYTHON "Build the Python package, if nanobind is found" ${PROJECT_IS_TOP_LEVEL})
option(MILLRACE_FUZZ "Build only the parsers, with their libFuzzer targets; needs Clang" OFF)
set(MILLRACE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF or AUTO (where nvcc is found)")
set(MILLRACE_MPI AUTO CACHE STRING "Build the MPI module: ON, OFF or AUTO (where MPI is found)")
set(MILLRACE_SANITIZE "" CACHE STRING "Sanitizers for the whole build, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Settings)
include(Precompile)

if(MILLRACE_FUZZ)
  add_subdirectory(tests/fuzz)
  return()
endif()

if(MILLRACE_WHEEL_RUNTIME)
  include(Wheel)
  return()
endif()

include(Library)
foreach(folder IN LISTS MILLRACE_FOLDERS)
  add_subdirectory(${folder})
endforeach()

if(MILLRACE_PYTHON AND NOT MILLRACE_SANITIZE)
  add_subdirectory(python)
endif()

if(MILLRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

include(Install)
