add_executable(scalar-test BackEnds.cpp Cases.cpp ScalarOpsTest.cpp)
set_target_properties(scalar-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(scalar-test PRIVATE
  gradfuse_cpu gradfuse_cpu_emitter gradfuse_emitter gradfuse_interpreter gradfuse_sim
  GTest::gtest_main)
target_include_directories(scalar-test SYSTEM PRIVATE ${GRADFUSE_CUDA_INCLUDE_DIR})
gradfuse_use_mlir(scalar-test)
gtest_discover_tests(scalar-test TEST_PREFIX scalar. DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT GRADFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/test/cache)
