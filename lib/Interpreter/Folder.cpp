#include "lib/Interpreter/Folder.h"

#include <cfloat>
#include <cmath>

namespace mlir::gf {

Folder::Folder(ReducerAttr reducer) {
  if (reducer.isSoftmax())
    return;
  identity = reducer.getIdentity();
  combiner = reducer.buildCombiner();
  program.emplace(combiner->front(), /*exact=*/true);
}

void Folder::fold(ArrayRef<double> terms, SmallVectorImpl<Scalar> &totals) {
  if (!program) {
    double largest = -FLT_MAX, sum = 0;
    for (const double term : terms)
      largest = std::fmin(std::fmax(largest, term), FLT_MAX);
    for (const double term : terms)
      sum += std::exp(term - largest);
    return totals.append({{.real = largest}, {.real = sum}});
  }
  Block &block = combiner->front();
  Scalar &lhs = (*program)[block.getArgument(0)];
  Scalar &rhs = (*program)[block.getArgument(1)];
  const Scalar &combined = (*program)[block.getTerminator()->getOperand(0)];
  lhs.real = identity;
  for (const double term : terms) {
    rhs.real = term;
    program->run([](Operation *) {});
    lhs = combined;
  }
  totals.push_back(lhs);
}

double Folder::fold(ArrayRef<double> terms) {
  SmallVector<Scalar, 1> totals;
  fold(terms, totals);
  return totals.front().real;
}

} // namespace mlir::gf
