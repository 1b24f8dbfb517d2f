# The extension module, in a package that can be imported from BUILD/python. It is no part of `all`
# where Python or nanobind is missing.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  message(STATUS "There is no Python with nanobind, so the Python package is not built")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/millrace)
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(millrace_python STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
                    NB_DOMAIN millrace ${sources})
set_target_properties(millrace_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(millrace_python PRIVATE millrace millrace_warnings)

file(MAKE_DIRECTORY ${package}/_runtime)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/_runtime/bin SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/millrace
     millrace/*.py millrace/*.pyi millrace/py.typed)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/millrace/${module} ${package}/${module} SYMBOLIC)
endforeach()
