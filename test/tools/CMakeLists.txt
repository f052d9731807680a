add_executable(tools-test
  AutotuneTest.cpp
  BudgetTest.cpp
  CompareTest.cpp
  CompilerTest.cpp
  GeneratedKernelTest.cpp
  ReportTest.cpp
  TrafficTest.cpp)
set_target_properties(tools-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tools-test PRIVATE
  gradfuse_cli gradfuse_sim GTest::gmock GTest::gtest_main)
target_include_directories(tools-test SYSTEM PRIVATE ${GRADFUSE_JSON_INCLUDE_DIR})
set_source_files_properties(BudgetTest.cpp ReportTest.cpp TrafficTest.cpp
  PROPERTIES COMPILE_DEFINITIONS
  "GRADFUSE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";GRADFUSE_NVDISASM=\"${GRADFUSE_NVDISASM}\"")
gradfuse_use_mlir(tools-test)

# These share lit's JIT cache, since they compile the same examples.
set(shared_cache ENVIRONMENT GRADFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/test/cache)
gtest_discover_tests(tools-test TEST_PREFIX tools. DISCOVERY_MODE PRE_TEST
  NO_PRETTY_VALUES PROPERTIES ${shared_cache})

# As a user's program is built: with none of LLVM's headers.
gradfuse_add_gtest(graph-test GraphErrorsTest.cpp GraphTest.cpp)
target_link_libraries(graph-test PRIVATE gradfuse::graph gradfuse::cpu)
gtest_discover_tests(graph-test TEST_PREFIX graph. DISCOVERY_MODE PRE_TEST
  PROPERTIES ${shared_cache})

set(random_graphs ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/test/random/random_graphs.py
  --bin ${PROJECT_BINARY_DIR}/bin)
add_test(NAME random.coverage COMMAND ${random_graphs} --coverage --count 200)
add_test(NAME random.graphs COMMAND ${random_graphs} --count 12)
add_test(NAME random.graphs.cpu COMMAND ${random_graphs} --device cpu --count 60)

# The users of an installed copy are built here too, so that they are linted.
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp example)
add_subdirectory(../packaging/mlir_user mlir_user EXCLUDE_FROM_ALL)
add_subdirectory(../packaging/runtime_user runtime_user EXCLUDE_FROM_ALL)
add_test(NAME example.train_moe COMMAND train_moe $<TARGET_FILE:gradfuse_sim>)
add_test(NAME example.train_moe.cpu COMMAND train_moe cpu)
set_tests_properties(random.graphs random.graphs.cpu example.train_moe PROPERTIES ${shared_cache})

# A sanitized library would need its users to be sanitized too.
if(NOT GRADFUSE_SANITIZE)
  add_test(NAME packaging.installed COMMAND
    ${PROJECT_SOURCE_DIR}/test/packaging/check.sh ${PROJECT_BINARY_DIR} installed
    -- -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
  set_tests_properties(packaging.installed PROPERTIES ${shared_cache})
endif()
set(spellings ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/test/random/spellings.py
  --bin ${PROJECT_BINARY_DIR}/bin)
add_test(NAME random.spellings COMMAND ${spellings} --count 24)
add_test(NAME random.spellings.gpu COMMAND ${spellings} --seed 24 --count 3 --target sm_90a)
set(attention ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/test/random/attention.py
  --bin ${PROJECT_BINARY_DIR}/bin)
add_test(NAME random.attention COMMAND ${attention} --count 30)
add_test(NAME random.attention.gpu COMMAND ${attention} --seed 30 --count 4 --device sim --arch sm_90a)
set(planted_nans ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/test/random/planted_nans.py
  --bin ${PROJECT_BINARY_DIR}/bin)
add_test(NAME random.nans COMMAND ${planted_nans} --count 32)
add_test(NAME random.nans.compiled COMMAND ${planted_nans} --seed 100 --count 8 --compiled)
add_test(NAME random.nans.gpu COMMAND ${planted_nans} --seed 100 --count 4 --device sim)
set_tests_properties(random.nans.gpu PROPERTIES ${shared_cache})

add_library(nvtx-listener MODULE NvtxListener.cpp)
target_include_directories(nvtx-listener SYSTEM PRIVATE ${GRADFUSE_NVTX_INCLUDE_DIR})
add_dependencies(check-gradfuse nvtx-listener)
set(packed ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/test/random/packed.py
  --bin ${PROJECT_BINARY_DIR}/bin)
add_test(NAME random.packed COMMAND ${packed} --count 24)
add_test(NAME random.packed.gpu COMMAND ${packed} --seed 24 --count 3 --device sim --arch sm_90a)
set_tests_properties(random.spellings.gpu random.attention.gpu random.packed.gpu
  PROPERTIES ${shared_cache})
