find_package(Python3 REQUIRED COMPONENTS Interpreter)

list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
set(generate ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
    --tblgen=${LLVM_TOOLS_BINARY_DIR}/llvm-tblgen ${includes})
add_custom_target(gradfuse-docs COMMAND ${generate})
# test/dialect checks that the pages are current.
set_property(GLOBAL PROPERTY GRADFUSE_GENERATE_DOCS ${generate})
