if(NOT TARGET millrace_python)
  return()
endif()

# millrace_python_test(PREFIX NAME PYTHON [LABEL]): runs NAME_test.py. A shell expands PYTHON.
function(millrace_python_test prefix name python)
  add_test(NAME ${prefix}_${name} COMMAND sh -c
    "\"${python}\" -B -m pytest -q -rs -p no:cacheprovider \"$0\""
    ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(${prefix}_${name} PROPERTIES TIMEOUT 900 LABELS "${ARGN}"
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1")
endfunction()

find_package(Python REQUIRED COMPONENTS Interpreter)
set(without_torch loader shares lifetime shards)
foreach(name IN LISTS without_torch)
  millrace_python_test(python ${name} "${Python_EXECUTABLE}")
endforeach()
foreach(name IN LISTS without_torch ITEMS transforms distributions datasets device launchers)
  millrace_python_test(python_torch ${name}
    [[${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}]] peers)
endforeach()
