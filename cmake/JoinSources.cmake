# Most of a small file's compile time goes to templates that its neighbours instantiate too. So a
# target's sources are compiled several at a time: those of one top folder that have the same options.
# CMake's own unity builds leave out every file that has options.
#
# Names in unnamed namespaces must therefore differ within a folder. A file is left alone if it has
# definitions of its own, or if Highway includes it again for each instruction set.

option(MILLRACE_JOIN_SOURCES "Compile several sources at a time, for a faster first build" ON)

function(millrace_join_sources target)
  if(NOT MILLRACE_JOIN_SOURCES OR NOT TARGET ${target})
    return()
  endif()
  set(most 40)
  get_target_property(sources ${target} SOURCES)
  get_target_property(home ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    get_filename_component(source ${source} ABSOLUTE BASE_DIR ${home})
    set(of_source SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY)
    get_property(options ${of_source} COMPILE_OPTIONS)
    get_property(definitions ${of_source} COMPILE_DEFINITIONS)
    file(STRINGS ${source} repeats REGEX "foreach_target")
    if(definitions OR repeats)
      continue()
    endif()
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${source})
    string(REGEX REPLACE "/.*" "" folder ${folder})
    string(MAKE_C_IDENTIFIER "${folder}${options}" kind)
    list(APPEND of_kind_${kind} ${source})
    list(LENGTH of_kind_${kind} count)
    math(EXPR number "(${count} - 1) / ${most}")
    set(group ${kind}_${number})
    # Of an inline function's copies the linker keeps the first, so the best optimised ones lead.
    if(options MATCHES "-O1")
      list(APPEND middle ${group})
    elseif(options MATCHES "-O")
      list(APPEND last ${group})
    else()
      list(PREPEND groups ${group})
    endif()
    set(options_${group} ${options})
    string(APPEND text_${group} "#include \"${source}\"\n")
    set_property(${of_source} HEADER_FILE_ONLY ON)
  endforeach()

  list(APPEND groups ${middle} ${last})
  list(REMOVE_DUPLICATES groups)
  foreach(group IN LISTS groups)
    set(joined ${PROJECT_BINARY_DIR}/joined/${target}/${group}.cpp)
    # Relative paths let ccache serve other checkouts.
    file(RELATIVE_PATH up ${PROJECT_BINARY_DIR}/joined/${target} ${PROJECT_SOURCE_DIR})
    string(REPLACE "\"${PROJECT_SOURCE_DIR}/" "\"${up}/" text "${text_${group}}")
    file(CONFIGURE OUTPUT ${joined} CONTENT "${text}" @ONLY)
    target_sources(${target} PRIVATE ${joined})
    # GCC takes an included source for a header, in which unnamed namespaces would be suspect.
    set_property(SOURCE ${joined} TARGET_DIRECTORY ${target}
                 PROPERTY COMPILE_OPTIONS ${options_${group}} -Wno-subobject-linkage)
  endforeach()
endfunction()
