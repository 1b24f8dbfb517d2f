millrace_test(millrace_layering_tests SOURCES layering.cpp layering_test.cpp)
target_compile_definitions(millrace_layering_tests PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

add_test(NAME run_script COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/run_test.sh)
set_tests_properties(run_script PROPERTIES TIMEOUT 300)

if(TARGET millrace_cli AND TARGET millrace_cuda_mocked AND NOT MILLRACE_SANITIZE)
  add_test(NAME gpu_benchmark COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/gpu_benchmark_test.sh
           $<TARGET_FILE:millrace_cli> $<TARGET_FILE:millrace_cuda_mocked>)
  set_tests_properties(gpu_benchmark PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 4)
endif()

# Packing takes the licences from the environment that `run` installs.
if(TARGET millrace_cli AND EXISTS "${CMAKE_PREFIX_PATH}/.millrace/licenses")
  add_test(NAME environment COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/environment_test.sh
                                    $<TARGET_FILE:millrace>)
  add_test(NAME bundle COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/bundle_test.sh
                               ${PROJECT_BINARY_DIR} ${CMAKE_READELF})
  set_tests_properties(bundle PROPERTIES TIMEOUT 900 LABELS full)
  # From a git URL, all of Millrace is built again.
  foreach(way installed standalone fetched)
    add_test(NAME package_${way} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh
                                         ${PROJECT_BINARY_DIR} ${way})
    set_tests_properties(package_${way} PROPERTIES TIMEOUT 1800)
  endforeach()
  set_tests_properties(package_standalone package_fetched PROPERTIES LABELS full)
  if(MILLRACE_SANITIZE)
    set_tests_properties(package_installed PROPERTIES DISABLED ON)
  endif()
endif()

if(TARGET millrace_python AND TEST bundle)
  set(wheels ${CMAKE_CURRENT_BINARY_DIR}/dist)
  add_test(NAME wheel_packing COMMAND ${PROJECT_SOURCE_DIR}/scripts/wheel.sh ${PROJECT_BINARY_DIR} ${wheels})
  add_test(NAME wheel COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/wheel_test.sh ${PROJECT_BINARY_DIR} ${wheels})
  add_test(NAME wheel_from_source COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/wheel_source_test.sh)
  set_tests_properties(wheel_packing wheel wheel_from_source PROPERTIES TIMEOUT 3600 LABELS full)
  foreach(origin conda pypi)
    add_test(NAME wheel_beside_${origin}
             COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/wheel_neighbours_test.sh ${wheels} ${origin})
    set_tests_properties(wheel_beside_${origin} PROPERTIES TIMEOUT 3600 LABELS "full;peers")
  endforeach()
  set_tests_properties(wheel_packing PROPERTIES FIXTURES_SETUP wheel)
  set_tests_properties(wheel wheel_beside_conda wheel_beside_pypi PROPERTIES FIXTURES_REQUIRED wheel)
endif()
