set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Gf
              EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})
add_custom_target(gradfuse_passes_gen DEPENDS ${TABLEGEN_OUTPUT})

add_library(gradfuse_passes STATIC
  Autodiff/ChooseSaved.cpp
  Autodiff/Differentiate.cpp
  Autodiff/DropCotangents.cpp
  Autodiff/HoistHeadGradients.cpp
  Autodiff/NarrowLogits.cpp
  Autodiff/Reassociate.cpp
  Fusion/BuildKernels.cpp
  Fusion/BuildRows.cpp
  Fusion/CutColumns.cpp
  Fusion/Elements.cpp
  Fusion/Epilogues.cpp
  Fusion/Fuse.cpp
  Fusion/Gemms.cpp
  Fusion/IndexSpace.cpp
  Fusion/KernelBuilder.cpp
  Fusion/Legalize.cpp
  Fusion/Materialize.cpp
  Fusion/Pitches.cpp
  Fusion/PlanMemory.cpp
  Fusion/Schedule.cpp
  Pipeline.cpp
  Support/OpClasses.cpp
  Support/Sources.cpp
  Support/TrainingPair.cpp
  Support/ValueCut.cpp
  Transforms/Chunk.cpp
  Transforms/Decompose.cpp
  Transforms/InferSizes.cpp
  Transforms/Prepare.cpp
  Transforms/Simplify.cpp
  Transforms/SinkGathers.cpp)
add_dependencies(gradfuse_passes gradfuse_dialect_gen gradfuse_passes_gen)
target_link_libraries(gradfuse_passes PUBLIC gradfuse_dialect gradfuse_cuda_templates)
gradfuse_use_mlir(gradfuse_passes)
