find_package(nlohmann_json 3.11 REQUIRED)
find_package(TBB REQUIRED)
millrace_test(pipeline_tests HAS_FULL
  SOURCES brief_calls_test.cpp chunk_budget_test.cpp editing_test.cpp meter_test.cpp property_test.cpp
          report_files_test.cpp scheduler_test.cpp stage_test.cpp
          timeout_test.cpp tuner_test.cpp verdict_test.cpp wiring_test.cpp
  LIBRARIES nlohmann_json::nlohmann_json TBB::tbb)
