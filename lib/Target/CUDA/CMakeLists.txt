# The hand-written halves of GEMMs, chains and sorts. They need no MLIR.
add_library(gradfuse_cuda_templates STATIC
  ChainTiles.cpp
  Mechanisms.cpp
  Gemm.cpp
  Sort.cpp
  Staging.cpp
  TileChoice.cpp
  Tiles.cpp)
target_link_libraries(gradfuse_cuda_templates PUBLIC gradfuse_runtime)

if(GRADFUSE_BUILD_COMPILER)
  add_library(gradfuse_emitter STATIC
    BlockPrinter.cpp
    Boxes.cpp
    CudaTarget.cpp
    Decoders.cpp
    EmitChain.cpp
    EmitKernel.cpp
    EmitGemm.cpp
    EmitTemplates.cpp
    Reducers.cpp
    RegisterBody.cpp
    Runs.cpp
    ScalarOps.cpp)
  target_link_libraries(gradfuse_emitter PUBLIC gradfuse_codegen gradfuse_cuda_templates)
  gradfuse_use_mlir(gradfuse_emitter)
endif()
