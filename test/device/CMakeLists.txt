gradfuse_add_gtest(gradfuse_device_tests
  EfficiencyTest.cpp
  Harness.cpp
  LargeTest.cpp
  GemmCase.cpp
  GemmTest.cpp
  SortTest.cpp
  TileChoiceTest.cpp)
target_link_libraries(gradfuse_device_tests PRIVATE gradfuse_cuda_templates gradfuse_sim)
# It computes the GEMMs that the kernels are compared with.
set_source_files_properties(GemmCase.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(gradfuse_device_tests PRIVATE
  GRADFUSE_BODIES_DIR="${CMAKE_CURRENT_SOURCE_DIR}/bodies"
  GRADFUSE_NVDISASM="${GRADFUSE_NVDISASM}")
gtest_discover_tests(gradfuse_device_tests TEST_PREFIX device/ DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT GRADFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/test/cache)
