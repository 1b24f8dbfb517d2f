find_package(HDF5 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(utf8proc REQUIRED)

# Where GNU libiconv is installed, its header hides the C library's, so it must be linked too.
find_library(MILLRACE_GNU_ICONV iconv)
if(MILLRACE_GNU_ICONV)
  set(Iconv_IS_BUILT_IN OFF)
endif()
find_package(Iconv REQUIRED)

target_link_libraries(millrace_needs INTERFACE
  HDF5::HDF5 Iconv::Iconv nlohmann_json::nlohmann_json utf8proc::utf8proc)

millrace_add_sources(*.cpp detail/*.cpp)
