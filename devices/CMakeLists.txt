target_link_libraries(millrace_needs INTERFACE ${CMAKE_DL_LIBS})

# The CUDA loader is part of every build, so that one without CUDA can say so.
millrace_add_sources(*.cpp backend/*.cpp simulated/*.cpp
  cpu/collective.cpp cpu/device.cpp cpu/event.cpp cpu/executor.cpp cpu/gather.cpp cpu/stream.cpp
  cpu/workers.cpp
  SET_UP ranks.cpp backend/cuda_*.cpp backend/elf_links.cpp backend/library_folder.cpp mpi/*.cpp)

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(mpi)
