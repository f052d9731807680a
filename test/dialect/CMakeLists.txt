get_property(generate GLOBAL PROPERTY GRADFUSE_GENERATE_DOCS)
add_test(NAME docs-are-current COMMAND ${generate} --check)

add_executable(size-test SizeTest.cpp)
set_target_properties(size-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(size-test PRIVATE gradfuse_dialect GTest::gtest_main)
gradfuse_use_mlir(size-test)
add_test(NAME sizes COMMAND size-test)
