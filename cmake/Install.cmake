# The components:
#   runtime        the program, the library and its modules
#   other_formats  the OpenCV and libheif modules
#   parquet        the libparquet module
#   development    see Package.cmake
#   device_tests   the suite that checks a GPU, and its libraries
#   dependencies   the libraries that those need, but for the C library, NVIDIA's and MPI
#   other_formats_dependencies   the same for those two modules, which need many
#   parquet_dependencies         the same for that module
#
# The last four are installed only by name. Dependencies have a folder of their own, lib/millrace,
# so that they hide no library of the system's.

option(MILLRACE_INSTALL "Make install rules" ${PROJECT_IS_TOP_LEVEL})

function(millrace_install target dependency_set)
  if(NOT TARGET ${target})
    return()
  endif()
  # The build tree has the installed layout, so one run path serves both. To rewrite it, CMake would
  # pad it with an empty entry, which the loader takes for the working folder.
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/millrace"
    INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  # RPATH, unlike RUNPATH, wins over an older libstdc++ or oneTBB on a cluster's LD_LIBRARY_PATH.
  # NVIDIA's libraries stay the user's choice.
  if(NOT target STREQUAL "millrace_cuda")
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endif()
  if(MILLRACE_INSTALL)
    install(TARGETS ${target} RUNTIME_DEPENDENCY_SET ${dependency_set}
            RUNTIME DESTINATION bin ${ARGN} LIBRARY DESTINATION lib ${ARGN})
  endif()
endfunction()

millrace_install(millrace dependencies COMPONENT runtime)
millrace_install(millrace_cli dependencies COMPONENT runtime)
# `run` builds it only where there is a driver.
millrace_install(millrace_cuda never_packed COMPONENT runtime OPTIONAL)
# Its MPI must be the one that the node's launcher belongs to.
millrace_install(millrace_mpi never_packed COMPONENT runtime)
millrace_install(millrace_opencv other_formats_dependencies COMPONENT other_formats)
millrace_install(millrace_heif other_formats_dependencies COMPONENT other_formats)
millrace_install(millrace_parquet parquet_dependencies COMPONENT parquet)
# A set of its own, since all the files of a set must have been built.
millrace_install(millrace_device_tests device_tests COMPONENT device_tests EXCLUDE_FROM_ALL)
if(NOT MILLRACE_INSTALL)
  return()
endif()

install(FILES LICENSE DESTINATION share/licenses/millrace COMPONENT runtime)
include(Package)

foreach(set dependencies device_tests other_formats_dependencies parquet_dependencies)
  if((set STREQUAL "device_tests" AND NOT TARGET millrace_device_tests) OR
     (set STREQUAL "parquet_dependencies" AND NOT TARGET millrace_parquet))
    continue()
  endif()
  if(POLICY CMP0207)
    install(CODE "cmake_policy(SET CMP0207 NEW)" COMPONENT ${set} EXCLUDE_FROM_ALL)
  endif()
  install(RUNTIME_DEPENDENCY_SET ${set}
          DESTINATION lib/millrace COMPONENT ${set} EXCLUDE_FROM_ALL
          PRE_EXCLUDE_REGEXES
            "^ld-linux" "^libmillrace" "^lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\\.so"
            "^lib(cuda|cudart|cublas|cublasLt|cudnn.*|nccl|nvrtc.*|nvJitLink|nvidia-.*)\\.so"
          DIRECTORIES ${CMAKE_BUILD_RPATH})
endforeach()
