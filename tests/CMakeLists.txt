find_package(GTest CONFIG REQUIRED)

add_executable(skewline_fuzz EXCLUDE_FROM_ALL fuzz/fuzz.cpp)
target_link_libraries(skewline_fuzz PRIVATE skewline::skewline)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(skewline_tests ${sources})
compile_in_batches(skewline_tests)
target_include_directories(skewline_tests PRIVATE .)
target_link_libraries(skewline_tests PRIVATE skewline::skewline GTest::gtest_main)
# Tests spend their time in the product, and compile in half the time unoptimized.
target_compile_options(skewline_tests PRIVATE -O0)

# ThreadSanitizer needs only the tests that start threads.
list(FILTER sources INCLUDE REGEX "/tests/(device|runtime|session)/")
add_executable(skewline_thread_tests EXCLUDE_FROM_ALL ${sources})
compile_in_batches(skewline_thread_tests)
target_include_directories(skewline_thread_tests PRIVATE .)
target_link_libraries(skewline_thread_tests PRIVATE skewline_session GTest::gtest_main)
