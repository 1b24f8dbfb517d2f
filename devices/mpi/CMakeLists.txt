# MPI is loaded only under a launcher, so one program starts with or without it. pkg-config is not
# needed, and MPI's compiler wrapper is not run: a header and a library are all that it takes.
if(MILLRACE_MPI STREQUAL "OFF")
  return()
endif()
find_path(MILLRACE_MPI_INCLUDE mpi.h HINTS ENV MPI_HOME PATH_SUFFIXES include openmpi/include)
find_library(MILLRACE_MPI_LIBRARY mpi HINTS ENV MPI_HOME PATH_SUFFIXES lib openmpi/lib)
if(NOT MILLRACE_MPI_INCLUDE OR NOT MILLRACE_MPI_LIBRARY)
  if(MILLRACE_MPI STREQUAL "ON")
    message(FATAL_ERROR "MILLRACE_MPI is ON, but no MPI was found; set MPI_HOME")
  endif()
  message(STATUS "No MPI was found, so Millrace will not run under mpirun")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS module/*.cpp)
add_library(millrace_mpi MODULE ${sources})
target_include_directories(millrace_mpi SYSTEM PRIVATE ${MILLRACE_MPI_INCLUDE})
target_compile_definitions(millrace_mpi PRIVATE
  OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX MILLRACE_VERSION="${PROJECT_VERSION}")
target_compile_options(millrace_mpi PRIVATE -O1)
target_link_libraries(millrace_mpi PRIVATE millrace millrace_warnings ${MILLRACE_MPI_LIBRARY})
millrace_unity(millrace_mpi)
