add_library(gradfuse_sample_plans STATIC SamplePlans.cpp)
target_link_libraries(gradfuse_sample_plans PUBLIC gradfuse::runtime)

function(gradfuse_runtime_test name)
  gradfuse_add_gtest(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gradfuse_sample_plans)
  target_compile_definitions(${name} PRIVATE
    GRADFUSE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  gtest_discover_tests(${name} TEST_PREFIX runtime. DISCOVERY_MODE PRE_TEST
    PROPERTIES ENVIRONMENT GRADFUSE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

gradfuse_runtime_test(runtime-host-test
  DTypeTest.cpp
  MemoryPoolTest.cpp
  ShapeBinderTest.cpp
  SizesTest.cpp
  files/PlanFileTest.cpp
  files/SafetensorsTest.cpp
  jit/JitTest.cpp
  jit/NvrtcTest.cpp)

# Toolkits in name only, for the search to choose among.
foreach(major 12 13)
  add_library(fake-nvrtc-${major} MODULE jit/FakeNvrtc.cpp)
  target_compile_definitions(fake-nvrtc-${major} PRIVATE GRADFUSE_FAKE_MAJOR=${major})
  set_target_properties(fake-nvrtc-${major} PROPERTIES
    OUTPUT_NAME nvrtc
    SUFFIX .so.${major}
    LIBRARY_OUTPUT_DIRECTORY fake-toolkit/lib)
  add_dependencies(runtime-host-test fake-nvrtc-${major})
endforeach()
set_property(SOURCE jit/NvrtcTest.cpp PROPERTY COMPILE_DEFINITIONS
  GRADFUSE_FAKE_TOOLKIT="${CMAKE_CURRENT_BINARY_DIR}/fake-toolkit")
target_link_libraries(runtime-host-test PRIVATE gradfuse_cuda_headers)

if(TARGET gradfuse_sim)
  gradfuse_runtime_test(runtime-device-test
    ArgumentsTest.cpp
    DeviceTest.cpp
    ExecutableTest.cpp
    FrozenPlanTest.cpp
    LaunchTest.cpp
    LifetimeTest.cpp
    OnSimulator.cpp
    StatusTest.cpp
    StreamsTest.cpp)
  find_path(GRADFUSE_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
  target_include_directories(runtime-device-test SYSTEM PRIVATE
    ${GRADFUSE_DLPACK_INCLUDE_DIR})
  target_link_libraries(runtime-device-test PRIVATE gradfuse_sim gradfuse_cuda_headers)
  target_compile_definitions(runtime-device-test PRIVATE
    GRADFUSE_SIM_LIBRARY="$<TARGET_FILE:gradfuse_sim>")
endif()
