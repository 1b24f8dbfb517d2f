find_package(Catch2 3.8 REQUIRED)

# Tests include their helpers as "support/NAME.hpp".
add_library(millrace_test_support STATIC support/files.cpp)
target_include_directories(millrace_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(millrace_test_support PUBLIC millrace millrace_warnings Catch2::Catch2WithMain)
# Test code is compiled far more often than its speed matters.
target_compile_options(millrace_test_support PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0>)
millrace_precompile(millrace_test_support <catch2/catch_test_macros.hpp>
  <catch2/generators/catch_generators.hpp> <catch2/matchers/catch_matchers_string.hpp>)

# A Catch2 program and its CTest entry. Cases tagged [.full] run only under the label `full`.
# With PARTS, the other cases are dealt to that many entries, which can run side by side.
function(millrace_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HAS_FULL" "PARTS" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE millrace_test_support ${arg_LIBRARIES})
  millrace_share_precompiled(millrace_test_support ${name})
  if(arg_PARTS)
    foreach(part RANGE 1 ${arg_PARTS})
      math(EXPR index "${part} - 1")
      add_test(NAME ${name}_${part}
               COMMAND ${name} --order lex --shard-count ${arg_PARTS} --shard-index ${index})
      set_tests_properties(${name}_${part} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 4)
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 4)
  endif()
  if(arg_HAS_FULL)
    add_test(NAME ${name}_full COMMAND ${name} "[full]")
    set_tests_properties(${name}_full PROPERTIES TIMEOUT 3600 SKIP_RETURN_CODE 4 LABELS full)
  endif()
endfunction()

add_subdirectory(fixtures)
foreach(folder base pipeline devices datasets models stages apps)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(docs)
add_subdirectory(fuzz)
add_subdirectory(project)
add_subdirectory(python)

# These are compiled as the library is, so names in their files' unnamed namespaces must differ.
foreach(target datasets_test image_data_test millrace_cpu_tests millrace_cuda_back_end_tests
               millrace_cuda_mocks_tests millrace_device_cases parquet_test program_test reliability_test
               text_test transforms_test user_data_test weights_test)
  if(TARGET ${target})
    millrace_unity(${target} UNITY_BUILD_BATCH_SIZE 10)
  endif()
endforeach()
