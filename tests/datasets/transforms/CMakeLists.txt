find_package(hwy REQUIRED)

millrace_test(transforms_test
  SOURCES cases_test.cpp chi_square.cpp decode_image_test.cpp draws_test.cpp pixels_test.cpp
    reference.cpp
  LIBRARIES millrace_dataset_helpers hwy::hwy)
set_source_files_properties(reference.cpp PROPERTIES
  COMPILE_DEFINITIONS FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")

set(reference [["${MILLRACE_PEERS_PYTHON:?must name a Python with PyTorch}" -B "$0"]])
add_test(NAME transform_fixtures_match_torchvision COMMAND sh -c "${reference} --check"
  ${CMAKE_CURRENT_SOURCE_DIR}/reference.py)
add_test(NAME evaluation_matches_torchvision COMMAND sh -c
  "${reference} --evaluate \"$MILLRACE_TEST_DATA/imagenet-sample\" | \"$1\" [peers]"
  ${CMAKE_CURRENT_SOURCE_DIR}/reference.py $<TARGET_FILE:transforms_test>)
add_test(NAME transform_cases_match_torchvision COMMAND sh -c "${reference} --check"
  ${CMAKE_CURRENT_SOURCE_DIR}/cases.py)
add_test(NAME transformed_photographs_match_torchvision COMMAND sh -c
  "${reference} --photographs \"$MILLRACE_TEST_DATA/imagenet-sample\" | \"$1\" [peer_cases]"
  ${CMAKE_CURRENT_SOURCE_DIR}/cases.py $<TARGET_FILE:transforms_test>)
set_tests_properties(transform_fixtures_match_torchvision evaluation_matches_torchvision
  transform_cases_match_torchvision transformed_photographs_match_torchvision
  PROPERTIES LABELS peers TIMEOUT 300 SKIP_RETURN_CODE 4)
