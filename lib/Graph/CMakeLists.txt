# The C++ graph builder. Its ops are generated from the dialect's records.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(header ${PROJECT_BINARY_DIR}/include/gradfuse/Ops.h)
set(source ${CMAKE_CURRENT_BINARY_DIR}/Ops.cpp)
file(GLOB inputs CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/dialect/*/*.td ${PROJECT_SOURCE_DIR}/tools/reference/*.py)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
add_custom_command(OUTPUT ${header} ${source}
  COMMAND Python3::Interpreter -B
          ${PROJECT_SOURCE_DIR}/tools/reference/generate_cpp_ops.py ${includes}
          --tblgen=${LLVM_TOOLS_BINARY_DIR}/llvm-tblgen --header=${header} --source=${source}
  DEPENDS ${inputs}
  VERBATIM)

add_library(gradfuse_graph STATIC
  FunctionBuilder.cpp
  Graph.cpp
  GraphState.cpp
  OpCall.cpp
  Value.cpp
  ${source})
add_library(gradfuse::graph ALIAS gradfuse_graph)
target_include_directories(gradfuse_graph SYSTEM PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_link_libraries(gradfuse_graph PUBLIC gradfuse_compiler)
gradfuse_use_mlir(gradfuse_graph)
