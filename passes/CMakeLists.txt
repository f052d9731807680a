set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Gf
              EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})
add_custom_target(gradfuse_passes_gen DEPENDS ${TABLEGEN_OUTPUT})

add_library(gradfuse_passes STATIC
  Decompose.cpp
  Differentiate.cpp
  InferSizes.cpp
  Prepare.cpp
  Simplify.cpp
  SinkGathers.cpp)
add_dependencies(gradfuse_passes gradfuse_dialect_gen gradfuse_passes_gen)
target_link_libraries(gradfuse_passes PUBLIC gradfuse_dialect)
gradfuse_use_mlir(gradfuse_passes)
