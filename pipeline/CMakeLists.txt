find_package(TBB 2022.3 REQUIRED)
target_link_libraries(millrace_needs INTERFACE TBB::tbb)

millrace_add_sources(detail/*.cpp
  SET_UP *.cpp detail/delays.cpp detail/editing.cpp detail/item_type.cpp detail/plan.cpp
         detail/resources.cpp detail/stall_detector.cpp detail/watchdog.cpp)

# TBB's flow graph header downcasts each task after destroying it, only to free it.
if(MILLRACE_SANITIZE MATCHES undefined)
  set_property(SOURCE detail/executor.cpp TARGET_DIRECTORY millrace
               APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=vptr)
endif()
