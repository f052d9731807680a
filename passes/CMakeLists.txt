set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Gf
              EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})
add_custom_target(gradfuse_passes_gen DEPENDS ${TABLEGEN_OUTPUT})

add_library(gradfuse_passes STATIC
  Autodiff/AppendBackward.cpp
  Autodiff/ChooseSaved.cpp
  Autodiff/DropCotangents.cpp
  Autodiff/Factors.cpp
  Autodiff/HoistHeadGradients.cpp
  Autodiff/HoistRowSums.cpp
  Autodiff/NarrowLogits.cpp
  Autodiff/Reassociate.cpp
  Autodiff/SplitBackward.cpp
  Fusion/Chains/Chain.cpp
  Fusion/Chains/GroupChains.cpp
  Fusion/Chains/LegalizeChains.cpp
  Fusion/Chains/Masks.cpp
  Fusion/ConfigureGemms.cpp
  Fusion/CutColumns.cpp
  Fusion/Epilogue.cpp
  Fusion/Fusion.cpp
  Fusion/Gemm.cpp
  Fusion/GroupGemms.cpp
  Fusion/GroupRows.cpp
  Fusion/Kernels/ChainKernel.cpp
  Fusion/Kernels/Elements.cpp
  Fusion/Kernels/IndexSpace.cpp
  Fusion/Kernels/KernelBuilder.cpp
  Fusion/Kernels/RowKernel.cpp
  Fusion/Kernels/Templates.cpp
  Fusion/Legalize.cpp
  Fusion/Materialize.cpp
  Fusion/Outline.cpp
  Fusion/Pitches.cpp
  Fusion/PlanMemory.cpp
  Fusion/Reductions.cpp
  Fusion/Rows.cpp
  Pipelines.cpp
  Support/Forms.cpp
  Support/Heads.cpp
  Support/Notes.cpp
  Support/OpProperties.cpp
  Support/TrainingPair.cpp
  Support/ValueCut.cpp
  TargetInfo.cpp
  Transforms/AddGemms.cpp
  Transforms/ChainGemms.cpp
  Transforms/ExpandComposites.cpp
  Transforms/FactorWeights.cpp
  Transforms/FlattenRows.cpp
  Transforms/FoldEmpty.cpp
  Transforms/HoistSlices.cpp
  Transforms/InferSizes.cpp
  Transforms/Inline.cpp
  Transforms/JoinGemms.cpp
  Transforms/Name.cpp
  Transforms/ReshapeSizes.cpp
  Transforms/RowSelection.cpp
  Transforms/ScoreRegion.cpp
  Transforms/SetOptions.cpp
  Transforms/Simplify.cpp
  Transforms/SinkGathers.cpp
  Transforms/SinkTransposes.cpp
  Transforms/SizeSolver.cpp
  Transforms/TileRows.cpp
  Transforms/WideRegion.cpp)
add_dependencies(gradfuse_passes gradfuse_dialect_gen gradfuse_passes_gen)
target_link_libraries(gradfuse_passes PUBLIC gradfuse_dialect)
gradfuse_use_mlir(gradfuse_passes)
