add_library(millrace_parquet_writer STATIC parquet_writer.cpp)
target_link_libraries(millrace_parquet_writer PUBLIC millrace_test_support)
millrace_share_precompiled(millrace_test_support millrace_parquet_writer)
if(TARGET millrace_parquet)
  find_package(Parquet REQUIRED)
  target_link_libraries(millrace_parquet_writer PRIVATE Parquet::parquet_shared)
endif()
target_compile_definitions(millrace_parquet_writer PRIVATE
  MILLRACE_HAS_PARQUET=$<TARGET_EXISTS:millrace_parquet>)
