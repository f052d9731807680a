#include "lib/OpByOp/FindNan.h"

#include "lib/OpByOp/Feeds.h"
#include "lib/OpByOp/NonFinite.h"
#include "lib/OpByOp/Replay.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/files/PlanFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;

namespace gradfuse {
namespace {

using Remark = NanReport::Remark;

std::string spell(FloatClass kind) {
  return kind == FloatClass::Nan            ? "NaN"
         : kind == FloatClass::PlusInfinity ? "inf"
                                            : "-inf";
}

std::string spell(double value) {
  if (std::isnan(value))
    return spell(FloatClass::Nan);
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%.6g", value);
  return text;
}

/// "element [3, 1] of tensor<4x8xf32>".
std::string spellElement(int64_t position, const Tensor &tensor) {
  const std::vector<int64_t> index =
      toIndex(position, {tensor.shape.begin(), tensor.shape.end()});
  return concatText("element [",
                    llvm::join(llvm::map_range(index, llvm::itostr), ", "),
                    "] of ", plan::typeString(tensor.type, tensor.shape));
}

std::string spellValues(const Feed &feed, const Tensor &operand) {
  int64_t count = 0;
  double least = INFINITY, most = -INFINITY;
  feed.forEachRun([&](int64_t begin, int64_t end) {
    for (const int64_t position : llvm::seq(begin, end)) {
      const double value = readElement(operand, position);
      least = std::min(least, value);
      most = std::max(most, value);
    }
    count += end - begin;
    return true;
  });
  if (count <= 1)
    return count ? spell(least) : "no values";
  return concatText(count, " values from ", spell(least), " to ", spell(most));
}

/// An element of one of the call's inputs or outputs.
struct Sighting {
  const NamedTensor *where;
  int64_t position;

  /// "'x' holds NaN, at element ...".
  std::string str(std::string_view verb) const {
    return concatText("'", where->name, "' ", verb, " ",
                      spell(readElement(where->tensor, position)), ", at ",
                      spellElement(position, where->tensor));
  }
};

std::vector<Sighting> findNans(const NamedTensors &tensors) {
  std::vector<Sighting> found;
  for (const NamedTensor &named : tensors)
    if (const auto position = NonFinite(named.tensor).find(FloatClass::Nan))
      found.push_back({&named, *position});
  return found;
}

/// An element that is not finite, when the program runs op by op.
struct Spot {
  Value value;
  int64_t position = 0;
  FloatClass kind = FloatClass::Nan;
};

class Tracer {
public:
  Tracer(const PlainProgram &program, const BoundSizes &sizes, Replay &replay)
      : program(program), sizes(sizes), replay(replay) {}

  Result<NanReport> explain(ArrayRef<Sighting> sightings);

private:
  Result<void> survey(ArrayRef<Sighting> sightings);
  const NonFinite &getNotes(Value value);
  std::vector<Feed> getFeeds(const Spot &spot) const;
  std::vector<Spot> findOperands(const Spot &spot, FloatClass kind);
  std::optional<Spot> findAgain(const Sighting &sighting);
  Spot findFirstNan(const Spot &start, DenseSet<Value> &seen);
  Spot findFirstInfinity(Spot spot);
  Remark locate(Operation *op, const std::string &deed) const;
  Result<std::vector<std::string>> spellComputations(ArrayRef<Spot> spots);
  Result<std::vector<Remark>> blame(const Spot &first, const Spot &last);

  const PlainProgram &program;
  const BoundSizes &sizes;
  Replay &replay;
  DenseMap<Value, NonFinite> notes;
  /// The indices, offsets and masks of the ops that may be asked about.
  DenseMap<Value, Tensor> integers;
};

Result<void> Tracer::survey(ArrayRef<Sighting> sightings) {
  SmallVector<Value> outputs;
  for (const Sighting &sighting : sightings) {
    outputs.push_back(replay.findOutput(sighting.where->name));
    if (!outputs.back())
      return invalidArgument("the program has no result or gradient '",
                             sighting.where->name, "'");
  }
  return replay.run(outputs, [&](Operation *op, ArrayRef<Tensor> operands,
                                 ArrayRef<Tensor> results) {
    bool isFinite = true;
    for (auto [value, tensor] : llvm::zip_equal(op->getResults(), results))
      isFinite &= (notes[value] = NonFinite(tensor)).empty();
    for (auto [value, tensor] : llvm::zip_equal(op->getOperands(), operands))
      if (!isFinite && !gf::isFloat(value))
        integers[value] = tensor;
  });
}

const NonFinite &Tracer::getNotes(Value value) {
  if (!notes.contains(value))
    notes[value] = NonFinite(replay.getInput(value).tensor);
  return notes.at(value);
}

std::vector<Feed> Tracer::getFeeds(const Spot &spot) const {
  return findFeeds(
      cast<OpResult>(spot.value), spot.position, sizes,
      [&](Value value) -> const Tensor & { return integers.at(value); });
}

/// For each operand, the first element of this kind that goes into `spot`.
std::vector<Spot> Tracer::findOperands(const Spot &spot, FloatClass kind) {
  std::vector<Spot> found;
  Operation *op = spot.value.getDefiningOp();
  if (!op)
    return found;
  for (const Feed &feed : getFeeds(spot)) {
    const Value operand = op->getOperand(feed.operand);
    const NonFinite &own = getNotes(operand);
    feed.forEachRun([&](int64_t begin, int64_t end) {
      const std::optional<int64_t> position = own.find(kind, begin, end);
      if (position)
        found.push_back({operand, *position, kind});
      return !position && !own.empty();
    });
  }
  return found;
}

/// Roundings and the order of sums differ from the fused run's, so a NaN may
/// be in another place, or be an infinity.
std::optional<Spot> Tracer::findAgain(const Sighting &sighting) {
  const Value value = replay.findOutput(sighting.where->name);
  const NonFinite &own = getNotes(value);
  const FloatClass kind = own.at(sighting.position);
  if (kind != FloatClass::Nan)
    if (const std::optional<int64_t> other = own.find(FloatClass::Nan))
      return Spot{value, *other};
  if (kind == FloatClass::Finite)
    return std::nullopt;
  return Spot{value, sighting.position, kind};
}

/// The earliest NaN that leads to `start`, without passing a value of `seen`.
Spot Tracer::findFirstNan(const Spot &start, DenseSet<Value> &seen) {
  Spot first = start;
  for (SmallVector<Spot> pending{start}; !pending.empty();) {
    const Spot spot = pending.pop_back_val();
    if (replay.getOrder(spot.value) < replay.getOrder(first.value))
      first = spot;
    for (const Spot &operand : findOperands(spot, FloatClass::Nan))
      if (seen.insert(operand.value).second)
        pending.push_back(operand);
  }
  return first;
}

/// Of infinities with both signs, the result's own goes first. For a NaN the
/// positive one does, since the other is likely to be a mask's.
Spot Tracer::findFirstInfinity(Spot spot) {
  while (true) {
    std::array kinds{FloatClass::PlusInfinity, FloatClass::MinusInfinity};
    if (spot.kind == kinds[1])
      std::swap(kinds[0], kinds[1]);
    std::vector<Spot> operands = findOperands(spot, kinds[0]);
    if (operands.empty())
      operands = findOperands(spot, kinds[1]);
    if (operands.empty())
      return spot;
    spot = operands.front();
  }
}

/// "model.py:3: gf.sqrt, in backward, DEED".
Remark Tracer::locate(Operation *op, const std::string &deed) const {
  const bool isBackward = op->getParentOp() == program.entry.backward;
  const bool sumsGradients = isBackward && isa<gf::AccumulateOp>(op);
  // Such a sum has the origin of the value, and its terms those of the users.
  const auto users = llvm::map_to_vector(op->getOperands(), [](Value term) {
    return term.getDefiningOp() ? gf::getOrigin(term.getDefiningOp()) : nullptr;
  });
  const bool hasOneUser = sumsGradients && users[0] && llvm::all_equal(users);
  const gf::OriginAttr origin = hasOneUser ? users[0] : gf::getOrigin(op);
  std::string name = origin ? "gf." + origin.getOpName().str() : "an input";
  if (!origin || (sumsGradients && !hasOneUser))
    name = "the sum of the gradients of " + name;
  Remark remark{concatText(
      name, isBackward ? ", in backward, " : ", in forward, ", deed)};
  FileLineColLoc place = program.sources->find(origin);
  if (!place && !(place = op->getLoc()->findInstanceOf<FileLineColLoc>()))
    return remark;
  remark.file = place.getFilename().str();
  remark.line = place.getLine();
  remark.text = concatText(
      remark.file, ":", remark.line,
      place.getColumn() ? concatText(":", place.getColumn(), ": ") : ": ",
      remark.text);
  return remark;
}

/// For each, "div(1, 0) = inf, at element ...". It is empty for an input.
Result<std::vector<std::string>>
Tracer::spellComputations(ArrayRef<Spot> spots) {
  constexpr size_t kMaxShownOperands = 8;
  std::vector<std::string> texts(spots.size());
  const auto visit = [&](Operation *op, ArrayRef<Tensor> operands,
                         ArrayRef<Tensor> results) {
    for (auto [spot, text] : llvm::zip_equal(spots, texts)) {
      if (spot.value.getDefiningOp() != op)
        continue;
      SmallVector<std::string> shown;
      for (const Feed &feed : getFeeds(spot))
        if (shown.size() < kMaxShownOperands)
          shown.push_back(spellValues(feed, operands[feed.operand]));
        else
          shown.back() = "...";
      const Tensor &result =
          results[cast<OpResult>(spot.value).getResultNumber()];
      text = concatText(op->getName().stripDialect().str(), "(",
                        llvm::join(shown, ", "), ") = ", spell(spot.kind),
                        ", at ", spellElement(spot.position, result));
    }
  };
  GRADFUSE_TRY(replay.run(
      llvm::map_to_vector(spots, [](Spot spot) { return spot.value; }), visit));
  return texts;
}

/// `first` is where it starts, and `last` is that or the NaN that it led to.
Result<std::vector<Remark>> Tracer::blame(const Spot &first, const Spot &last) {
  const auto computations = spellComputations({first, last});
  GRADFUSE_TRY(computations);
  Operation *source = first.value.getDefiningOp();
  const bool isWritten = isa_and_present<gf::ConstantOp>(source);
  std::vector<Remark> remarks;
  if (!source)
    remarks.push_back(
        {"input " + Sighting{&replay.getInput(first.value), first.position}.str(
                        "already holds")});
  else if (isWritten)
    remarks.push_back(
        locate(source, "has " + spell(first.kind) + " as a constant"));
  else
    remarks.push_back(
        locate(source, "made " + spell(first.kind) +
                           " from finite operands: " + computations->front()));
  if (first.value == last.value || last.kind != FloatClass::Nan)
    return remarks;
  // Nothing is wrong with an infinity that is written, but with its use.
  remarks.insert(isWritten ? remarks.begin() : remarks.end(),
                 locate(last.value.getDefiningOp(),
                        "made NaN from an infinity: " + computations->back()));
  return remarks;
}

Result<NanReport> Tracer::explain(ArrayRef<Sighting> sightings) {
  GRADFUSE_TRY(survey(sightings));
  const Sighting *reached = nullptr;
  Spot last;
  DenseSet<Value> seen;
  for (const Sighting &sighting : sightings) {
    const std::optional<Spot> start = findAgain(sighting);
    if (!start)
      continue;
    const Spot spot =
        start->kind == FloatClass::Nan ? findFirstNan(*start, seen) : *start;
    const auto rank = [&](const Spot &each) {
      return std::pair(each.kind != FloatClass::Nan,
                       replay.getOrder(each.value));
    };
    if (!reached || rank(spot) < rank(last))
      std::tie(reached, last) = std::pair(&sighting, spot);
  }
  if (!reached)
    return NanReport{{{sightings.front().str("holds") +
                       ", but has no NaN when the program runs op by op. The "
                       "fault is gradfuse's: please report it"}},
                     /*isOurs=*/true};
  auto remarks = blame(findFirstInfinity(last), last);
  GRADFUSE_TRY(remarks);
  remarks->push_back({"so " + reached->str("holds")});
  return NanReport{*std::move(remarks)};
}

/// Whether it has fusions, kernels or loops.
bool hasRegions(func::FuncOp func) {
  return func && llvm::any_of(func.front(), [](Operation &op) {
           return op.getNumRegions() != 0;
         });
}

NanReport explainStoredPlan(const Source &source, const NanSearch &search,
                            const Sighting &sighting) {
  NanReport report{{{sighting.str("holds")}}};
  for (const Sighting &input : findNans(search.inputs))
    report.remarks.push_back({"input " + input.str("already holds")});
  report.remarks.push_back(
      {source.name + " is a plan, and has no ops to run one by one: give the "
                     "program that it was compiled from"});
  return report;
}

} // namespace

Result<NanReport> findNan(const Source &source, const CompileOptions &options,
                          const Device &cpu, const NanSearch &search) {
  const std::vector<Sighting> sightings = findNans(search.outputs);
  if (sightings.empty())
    return NanReport();
  if (plan::looksLikePlan(source.contents))
    return explainStoredPlan(source, search, sightings.front());

  const auto explain = [&]() -> Result<NanReport> {
    const auto program = PlainProgram::load(source, options);
    GRADFUSE_TRY(program);
    if (hasRegions(program->entry.forward) ||
        hasRegions(program->entry.backward))
      return invalidArgument("expected IR from before fusion");
    const auto sizes = program->bind(search.inputs);
    GRADFUSE_TRY(sizes);
    Replay replay(*program, OpRunner(cpu, *sizes, search.maxInterpreted));
    GRADFUSE_TRY(replay.bind(search.inputs));
    return Tracer(*program, *sizes, replay).explain(sightings);
  };
  auto report = explain();
  if (!report)
    return about(sightings.front().str("holds") +
                     ", and running op by op to find its cause failed",
                 report.error());
  return report;
}

} // namespace gradfuse
