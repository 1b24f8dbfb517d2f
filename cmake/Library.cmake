# The one shared library. Its sources are compiled 40 at a time, since most of a small file's time
# goes to templates that its neighbours need too. Names in unnamed namespaces must therefore differ
# within a top folder.

option(MILLRACE_JOIN_SOURCES "Compile several sources at a time, for a faster first build" ON)

# millrace_unity(TARGET [PROPERTY VALUE...])
function(millrace_unity target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${MILLRACE_JOIN_SOURCES} UNITY_BUILD_BATCH_SIZE 40 UNITY_BUILD_RELOCATABLE ON ${ARGN})
  # GCC takes an included source for a header, in which unnamed namespaces would be suspect.
  target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
endfunction()

# What the library's sources are compiled with. Each folder adds the libraries that it needs.
add_library(millrace_needs INTERFACE)
target_link_libraries(millrace_needs INTERFACE millrace_headers millrace_warnings)
target_compile_definitions(millrace_needs INTERFACE MILLRACE_VERSION="${PROJECT_VERSION}")
# A fused multiply-add rounds otherwise, so it is used only where the code asks for one. Nothing
# replaces the library's functions from outside, and knowing so saves the compiler time.
target_compile_options(millrace_needs INTERFACE
  -ffp-contract=off -fvisibility-inlines-hidden -fno-semantic-interposition)

# Code that runs once, or once for each file, is optimised less, for a faster first build. It is
# still optimised, so it does not matter whose copy of an inline function the linker keeps.
add_library(millrace_set_up OBJECT)
target_compile_options(millrace_set_up PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)

add_library(millrace SHARED)
add_library(Millrace::millrace ALIAS millrace)
target_link_libraries(millrace PUBLIC millrace_headers PRIVATE millrace_set_up)
# Else a program's own unoptimised copy of an inline function would replace the library's.
target_link_options(millrace PRIVATE LINKER:-Bsymbolic-functions)
if(NOT PROJECT_IS_TOP_LEVEL)
  # A linker with a sysroot does not follow the library's own run path.
  target_link_options(millrace INTERFACE LINKER:--allow-shlib-undefined)
endif()

foreach(target millrace millrace_set_up)
  target_link_libraries(${target} PRIVATE millrace_needs)
  millrace_unity(${target} UNITY_BUILD_MODE GROUP)
  millrace_precompile(${target} <nlohmann/json.hpp>)
endforeach()

# millrace_add_sources(PATTERN... [SET_UP PATTERN...] [EXCEPT PATTERN...]): adds the files that the
# patterns match to the library; those under SET_UP go to `millrace_set_up`.
function(millrace_add_sources)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "SET_UP;EXCEPT")
  file(GLOB millrace CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS} "")
  file(GLOB millrace_set_up CONFIGURE_DEPENDS ${arg_SET_UP} "")
  file(GLOB others ${arg_EXCEPT} "")
  list(REMOVE_ITEM millrace ${others} ${millrace_set_up})
  list(REMOVE_ITEM millrace_set_up ${others})
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  foreach(target millrace millrace_set_up)
    set(count 0)
    foreach(source IN LISTS ${target})
      math(EXPR group "${count} / 40")
      math(EXPR count "${count} + 1")
      target_sources(${target} PRIVATE ${source})
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${folder}${group})
    endforeach()
  endforeach()
endfunction()
