millrace_add_sources(SET_UP *.cpp doctor/*.cpp EXCEPT main.cpp)

add_executable(millrace_cli main.cpp)
add_executable(Millrace::program ALIAS millrace_cli)
set_target_properties(millrace_cli PROPERTIES OUTPUT_NAME millrace)
target_link_libraries(millrace_cli PRIVATE millrace millrace_warnings)
if(TARGET millrace_mpi)
  add_dependencies(millrace_cli millrace_mpi)
endif()
