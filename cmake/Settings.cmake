# Language, warnings, output folders and the include path that every target shares.

set(MILLRACE_FOLDERS base pipeline devices datasets models stages training apps)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Test programs need not be linked again when only the library's insides change.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

# HDF5 asks for this later, which would change every compile command at the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

# Headers sit beside their sources; these links make them <millrace/FOLDER/NAME.hpp>.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/millrace)
foreach(name IN LISTS MILLRACE_FOLDERS ITEMS millrace.hpp)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR}/include/millrace/${name}
       SYMBOLIC)
endforeach()

add_library(millrace_headers INTERFACE)
target_include_directories(millrace_headers INTERFACE ${PROJECT_BINARY_DIR}/include)
target_compile_features(millrace_headers INTERFACE cxx_std_20)
target_link_libraries(millrace_headers INTERFACE Threads::Threads)

if(PROJECT_IS_TOP_LEVEL)
  set(fatal -Werror)  # another project's compiler may warn of more
endif()
# Unoptimised, a step is tens of times slower, so that takes asking for Debug.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O2>)
endif()

# Options are structs with defaults, so a designated initialiser may leave fields out.
add_library(millrace_warnings INTERFACE)
target_compile_options(millrace_warnings INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic ${fatal} -Wno-missing-field-initializers>)
# All of the project's own code formats with fmt. No public header does.
find_package(fmt 11 REQUIRED)
target_link_libraries(millrace_warnings INTERFACE fmt::fmt)

# For a faster first build, GCC collects its garbage less often.
if(PROJECT_IS_TOP_LEVEL)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=786432>)
endif()

if(MILLRACE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${MILLRACE_SANITIZE}>"
    "$<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${MILLRACE_SANITIZE})
endif()
