# From fused kernels to a plan, for any target.
add_library(gradfuse_codegen STATIC
  Descriptions.cpp
  EmitPlan.cpp
  LaneOffsets.cpp
  Traffic.cpp)
target_link_libraries(gradfuse_codegen PUBLIC gradfuse_passes gradfuse_runtime)
gradfuse_use_mlir(gradfuse_codegen)
