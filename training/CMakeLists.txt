find_package(CLI11 2.4 REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
target_link_libraries(millrace_needs INTERFACE CLI11::CLI11 tomlplusplus::tomlplusplus)

millrace_add_sources(SET_UP *.cpp */*.cpp)
