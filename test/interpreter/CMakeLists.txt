add_executable(interpreter-test DerivativeTest.cpp InterpreterTest.cpp)
set_target_properties(interpreter-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(interpreter-test PRIVATE
  gradfuse_interpreter GTest::gtest_main)
gradfuse_use_mlir(interpreter-test)
add_test(NAME interpreter COMMAND interpreter-test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
