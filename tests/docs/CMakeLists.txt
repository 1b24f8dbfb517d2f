# Each C++ block of the manual has a name after its language, and is compiled from a copy of that name.

set(snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets)
set(users extending_test.cpp manual_test.cpp)
set(used "\"invert.inc\" \"own_kernel.inc\"")
foreach(user IN LISTS users)
  file(READ ${user} text)
  string(APPEND used "${text}")
endforeach()

file(GLOB_RECURSE pages ${PROJECT_SOURCE_DIR}/docs/*.md)
list(APPEND pages ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
foreach(page IN LISTS pages)
  file(READ ${page} text)
  while(text MATCHES "```(cpp|cuda) *([^\n]*)\n([^`]*)```(.*)")
    set(name "${CMAKE_MATCH_2}")
    set(code "${CMAKE_MATCH_3}")
    set(text "${CMAKE_MATCH_4}")
    if(NOT used MATCHES "\"${name}\\.inc\"")
      message(FATAL_ERROR "${page}: no file in tests/docs includes the snippet named '${name}'")
    endif()
    file(CONFIGURE OUTPUT ${snippets}/${name}.inc CONTENT "@code@" @ONLY)
  endwhile()
endforeach()

millrace_test(docs_test SOURCES ${users})
target_include_directories(docs_test PRIVATE ${snippets})

# tests/apps/plugin_test.cpp runs this one.
configure_file(${snippets}/invert.inc invert.cpp COPYONLY)
add_library(invert MODULE ${CMAKE_CURRENT_BINARY_DIR}/invert.cpp)
set_target_properties(invert PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/apps/plugins)
target_link_libraries(invert PRIVATE Millrace::millrace millrace_warnings)
target_compile_options(invert PRIVATE -O0)
add_dependencies(program_test invert)

if(MILLRACE_HAS_CUDA)
  configure_file(${snippets}/own_kernel.inc own_kernel.cu COPYONLY)
  add_library(own_kernel STATIC)
  set_target_properties(own_kernel PROPERTIES LINKER_LANGUAGE CXX)
  millrace_add_kernels(own_kernel ${CMAKE_CURRENT_BINARY_DIR}/own_kernel.cu)
endif()
