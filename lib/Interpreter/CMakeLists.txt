add_library(gradfuse_interpreter STATIC
  Chains.cpp
  Folder.cpp
  Interpreter.cpp
  Kernels.cpp
  Machine.cpp
  Primitives.cpp
  Scalar.cpp)
add_dependencies(gradfuse_interpreter gradfuse_dialect_gen gradfuse_passes_gen)
target_link_libraries(gradfuse_interpreter PUBLIC gradfuse_passes)
gradfuse_use_mlir(gradfuse_interpreter)
