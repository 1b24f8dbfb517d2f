find_package(nlohmann_json 3.11 REQUIRED)
find_package(TBB 2022.3 REQUIRED)

# Of these, a step runs through little or nothing.
set(set_up
  detail/asked_report.cpp
  detail/delays.cpp
  detail/editing.cpp
  detail/item_type.cpp
  detail/loads.cpp
  detail/plan.cpp
  detail/stall_finder.cpp
  detail/watchdog.cpp
  detail/resources.cpp
  drawing.cpp
  errors.cpp
  graph.cpp
  page/charts.cpp
  page/graph_picture.cpp
  page/page.cpp
  report_text.cpp
  saved_states.cpp
  trace.cpp
  verdict.cpp)
target_sources(millrace PRIVATE ${set_up}
  detail/allowance.cpp
  detail/executor.cpp
  detail/ledger.cpp
  detail/ledger_memory.cpp
  detail/ledger_meters.cpp
  detail/sample_counter.cpp
  detail/side_threads.cpp
  detail/stage_meter.cpp
  detail/tuner.cpp)
target_link_libraries(millrace PRIVATE nlohmann_json::nlohmann_json TBB::tbb)

# TBB's flow graph header downcasts each task after destroying it, only to free it.
if(MILLRACE_SANITIZE MATCHES undefined)
  set_property(SOURCE detail/executor.cpp TARGET_DIRECTORY millrace
               APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=vptr)
endif()

millrace_optimise_less(-Og ${set_up})
