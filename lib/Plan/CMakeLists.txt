# From fused kernels to a plan, for any target.
add_library(gradfuse_codegen STATIC
  EmitPlan.cpp
  Traffic.cpp)
add_dependencies(gradfuse_codegen gradfuse_dialect_gen)
target_link_libraries(gradfuse_codegen PUBLIC gradfuse_passes)
gradfuse_use_mlir(gradfuse_codegen)
