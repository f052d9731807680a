find_package(GTest REQUIRED)
include(GoogleTest)

# Tests take longer to optimise than to run, and longer still to parse GoogleTest.
add_compile_options($<$<CONFIG:Release>:-O0>)
file(CONFIGURE OUTPUT TestPrecompiled.cpp CONTENT "")
add_executable(gradfuse_test_pch ${CMAKE_CURRENT_BINARY_DIR}/TestPrecompiled.cpp)
set_target_properties(gradfuse_test_pch PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gradfuse_test_pch PRIVATE GTest::gtest_main)
target_precompile_headers(gradfuse_test_pch PRIVATE
  <gtest/gtest.h> <algorithm> <cmath> <filesystem> <fstream> <random> <span> <thread>)

# A GoogleTest program that needs no MLIR.
function(gradfuse_add_gtest name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
  target_precompile_headers(${name} REUSE_FROM gradfuse_test_pch)
endfunction()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME layers COMMAND Python3::Interpreter
         ${CMAKE_CURRENT_SOURCE_DIR}/layers.py ${PROJECT_SOURCE_DIR})

add_subdirectory(sim)
add_subdirectory(runtime)
add_subdirectory(device)

if(GRADFUSE_BUILD_COMPILER)
  add_subdirectory(cpu)
  add_subdirectory(dialect)
  add_subdirectory(interpreter)
  include(GradfuseLit)
  if(GRADFUSE_BUILD_SIMULATOR)
    add_subdirectory(scalar)
    add_subdirectory(tools)
    if(GRADFUSE_BUILD_PYTHON)
      add_subdirectory(python)
    endif()
  endif()
endif()
