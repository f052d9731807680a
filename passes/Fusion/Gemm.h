// How a GEMM reads its operands.
#pragma once

#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

/// How a value's columns follow from a kernel's: each of the kernel's columns
/// stands for `count` of the value's, which are adjacent or evenly spread.
struct Pieces {
  int64_t count = 1;
  bool interleaved = false;

  bool operator==(const Pieces &) const = default;
};

constexpr int64_t kMaxPieces = 4;

/// An operand, read in place from `base`, which must be in memory unless the
/// layout is decoded.
struct Matrix {
  Value base;
  LayoutAttr layout;
  Value gatherIndex; ///< Null unless the rows are gathered.

  bool isDecoded() const { return layout.getDecoded(); }
};

struct Gemm {
  /// For each term of the sum: its left operand, and its right one for each
  /// part.
  SmallVector<Matrix> matrices;
  Value offsets; ///< Null unless it is ragged.
  /// With no tile and no reducer.
  GemmOp::Properties properties;

  Type getElementType() const {
    return gf::getElementType(matrices.front().base);
  }
};

/// The terms of gfk.gemm_sum, or a matmul as its own only term.
SmallVector<MatmulOp> getTerms(Operation *root);

/// The GEMM whose parts are `roots`: one root, which may be read as `pieces`,
/// or sibling matmuls of the same left operand.
Gemm analyseGemm(ArrayRef<Operation *> roots, Pieces pieces,
                 const FusionOptions &options);

/// Whether the right operands of two parts are laid out alike.
bool havePartsAlike(const Gemm &gemm);

} // namespace mlir::gf
