add_executable(cpu-test ChainTest.cpp DeviceTest.cpp MathTest.cpp GemmTest.cpp)
set_target_properties(cpu-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cpu-test PRIVATE gradfuse_cli gradfuse_cpu GTest::gtest_main)
target_compile_definitions(cpu-test PRIVATE GRADFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
gradfuse_use_mlir(cpu-test)
gtest_discover_tests(cpu-test TEST_PREFIX cpu. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES ENVIRONMENT GRADFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/test/cache)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/train_lm train_lm)
