find_package(nlohmann_json 3.11 REQUIRED)
find_package(utf8proc REQUIRED)
target_link_libraries(millrace_needs INTERFACE nlohmann_json::nlohmann_json utf8proc::utf8proc)

millrace_add_sources(*.cpp detail/*.cpp)
