# What scikit-build-core builds for scripts/wheel.sh: the module for Python 3.11, whose ABI is not
# the stable one. All else comes from a finished build.
#
#   MILLRACE_WHEEL_BUILD        that build's folder
#   MILLRACE_WHEEL_ENVIRONMENT  the environment that it was built with
#   MILLRACE_WHEEL_RUNTIME      what scripts/standalone.sh made of it

add_library(millrace SHARED IMPORTED)
set_target_properties(millrace PROPERTIES IMPORTED_LOCATION ${MILLRACE_WHEEL_BUILD}/lib/libmillrace.so)
target_link_libraries(millrace INTERFACE millrace_headers)
add_subdirectory(python)

install(PROGRAMS $<TARGET_FILE:millrace_python> ${MILLRACE_WHEEL_BUILD}/python/millrace/_native.abi3.so
        DESTINATION millrace)
install(FILES python/millrace/__main__.py DESTINATION . RENAME _millrace_command.py)
install(DIRECTORY ${MILLRACE_WHEEL_RUNTIME}/ DESTINATION millrace/_runtime USE_SOURCE_PERMISSIONS)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/scripts/isolate_libraries.py]]
  --environment [[${MILLRACE_WHEEL_ENVIRONMENT}]] --nm [[${CMAKE_NM}]]
  \"\${CMAKE_INSTALL_PREFIX}/millrace\")")
