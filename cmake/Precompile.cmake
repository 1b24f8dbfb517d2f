# Parsing the standard headers is nearly half of a first build, so each large target parses them
# once. A file whose options do not fit falls back to the text. `./run lint .` reads every file
# without them, and so still finds a missing #include.

set(CMAKE_PCH_WARN_INVALID OFF)
set(MILLRACE_COMMON_HEADERS
  <algorithm> <array> <atomic> <charconv> <chrono> <cmath> <condition_variable> <cstdint> <cstring>
  <deque> <filesystem> <fstream> <functional> <map> <memory> <mutex> <numeric> <optional>
  <ranges> <set> <span> <sstream> <string> <thread> <utility> <vector> <fmt/format.h>)

# millrace_precompile(TARGET [HEADER...]): the common headers and these.
function(millrace_precompile target)
  list(TRANSFORM MILLRACE_COMMON_HEADERS REPLACE ">" "$<ANGLE-R>" OUTPUT_VARIABLE headers)
  list(TRANSFORM ARGN REPLACE ">" "$<ANGLE-R>")
  target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${headers};${ARGN}>")
endfunction()

# millrace_share_precompiled(OWNER TARGET...)
function(millrace_share_precompiled owner)
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM ${owner})
    # A program would be compiled with -fPIE, which GCC does not take for the owner's -fPIC.
    target_compile_options(${target} PRIVATE -fPIC)
  endforeach()
endfunction()
