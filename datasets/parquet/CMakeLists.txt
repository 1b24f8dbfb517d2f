# libparquet brings Arrow, so it is loaded only when a file calls for it. Its package matches only
# one major version.
find_package(Parquet)
if(Parquet_FOUND AND Parquet_VERSION VERSION_GREATER_EQUAL 21 AND TARGET Parquet::parquet_shared)
  add_library(millrace_parquet MODULE parquet_module.cpp)
  target_link_libraries(millrace_parquet PRIVATE
    millrace_headers millrace_warnings Parquet::parquet_shared)
  target_compile_options(millrace_parquet PRIVATE -O1)
  add_dependencies(millrace millrace_parquet)
else()
  message(WARNING "There is no libparquet 21 or later, so Parquet files will be refused")
endif()
