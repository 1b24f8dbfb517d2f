# Builds apps/examples as a user would, and runs them. plugin_test.cpp runs the plug-ins.

set(examples ${PROJECT_SOURCE_DIR}/apps/examples)
set(plugin_folder ${CMAKE_CURRENT_BINARY_DIR}/plugins)

foreach(source ${examples}/moving_average.cpp ${examples}/piecewise_all_reduce.cpp
               released/mixup.cpp plugins/faults.cpp plugins/many.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${plugin_folder})
  add_dependencies(program_test ${name})
  list(APPEND example_targets ${name})
endforeach()
target_sources(program_test PRIVATE plugin_test.cpp)
set_property(SOURCE hang_test.cpp plugin_test.cpp
             PROPERTY COMPILE_DEFINITIONS PLUGIN_FOLDER="${plugin_folder}")

foreach(name multi_label own_app own_graph two_branches unet word_count)
  add_executable(${name} ${examples}/${name}.cpp)
  list(APPEND example_targets ${name})
endforeach()
# Programs of version 0.1.0's manual that are no longer examples. They must work unchanged.
foreach(name mnist_extension own_model)
  add_executable(${name} released/${name}.cpp)
  list(APPEND example_targets ${name})
endforeach()
add_executable(stateful_app stateful_app.cpp)
list(APPEND example_targets stateful_app)
target_sources(program_test PRIVATE help_test.cpp named_examples_test.cpp own_app_test.cpp)
set_property(SOURCE own_app_test.cpp PROPERTY COMPILE_DEFINITIONS
  OWN_APP="$<TARGET_FILE:own_app>" STATEFUL_APP="$<TARGET_FILE:stateful_app>")
set_property(SOURCE named_examples_test.cpp PROPERTY COMPILE_DEFINITIONS
  MULTI_LABEL="$<TARGET_FILE:multi_label>" UNET="$<TARGET_FILE:unet>")
add_dependencies(program_test multi_label own_app stateful_app unet)
foreach(name IN LISTS example_targets)
  target_link_libraries(${name} PRIVATE Millrace::millrace millrace_warnings)
  target_compile_options(${name} PRIVATE -O0)
endforeach()

function(millrace_example_test name command expected)
  add_test(NAME example_${name} COMMAND sh -c "${command}" $<TARGET_FILE:${name}>)
  set_tests_properties(example_${name} PROPERTIES TIMEOUT 300 PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

set(learnt "accuracy (1|0\\.9[5-9][0-9]*)\n")
millrace_example_test(own_graph [[rm -rf runs && "$0" | tail -n 1 && ls runs/own/checkpoints]]
                      "${learnt}step-400.h5\nstep-600.h5")
millrace_example_test(own_model [["$0" | tail -n 1]] "${learnt}")
millrace_example_test(two_branches [[MILLRACE_OFFLINE=1 "$0" | tail -n 1]] "${learnt}")
millrace_example_test(mnist_extension [[MILLRACE_OFFLINE=1 "$0" | tail -n 1]] "${learnt}")
millrace_example_test(word_count [[yes "a b a" | head -n 50000 | "$0"]] "^100000 a\n50000 b\n$")
