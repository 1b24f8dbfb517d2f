millrace_test(base_test SOURCES base_test.cpp core_claim_test.cpp)
