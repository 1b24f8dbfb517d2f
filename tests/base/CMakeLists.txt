millrace_test(base_test SOURCES base_test.cpp)
