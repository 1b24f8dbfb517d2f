find_package(utf8proc REQUIRED)

target_sources(millrace PRIVATE
  device.cpp
  error.cpp
  general_ops.cpp
  image_ops.cpp
  memory_pool.cpp
  open_devices.cpp
  ops.cpp
  printable.cpp
  random.cpp
  sequence_ops.cpp
  shape.cpp
  tensor.cpp
  update_ops.cpp
  backend/gather.cpp
  backend/json.cpp
  backend/op_check.cpp)
target_link_libraries(millrace PRIVATE utf8proc::utf8proc)

target_sources(millrace PRIVATE backend/process_mark.cpp backend/write_guard.cpp)
millrace_optimise_less(-Og backend/process_mark.cpp backend/write_guard.cpp)
target_sources(millrace PRIVATE backend/library_folder.cpp ranks.cpp)
millrace_optimise_less(-Og backend/library_folder.cpp ranks.cpp)

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(mpi)
add_subdirectory(simulated)
