// Prints the constants, parameters and call of a GEMM's kernel.
#include "lib/Target/CUDA/Gemm.h"

#include "lib/Target/CUDA/ConfigStruct.h"
#include "lib/Target/CUDA/Staging.h"

#include <algorithm>
#include <utility>

namespace gradfuse::cuda {
namespace {

using plan::SizeExpr;

/// With about as many tiles in flight as multiprocessors, raster groups of this
/// many rows or columns keep those of A and of B that they need about even.
constexpr int kRasterGroupLength = 2048;
constexpr int kPanelBytes = 128;
constexpr int kWarpRows = 16;

std::string spell(int64_t constant, const auto &dynamic) {
  return dynamic ? "gf::kAtRunTime" : std::to_string(constant);
}

class GemmPrinter {
public:
  GemmPrinter(const GemmProblem &problem, Tile tile,
              const Mechanisms &mechanisms)
      : problem(problem), tile(std::move(tile)), mechanisms(mechanisms),
        shared(sharedOperand(this->tile, problem)) {}

  GemmTemplate print() && {
    const std::string loop = usesTma()                    ? "wgmma"
                             : tile.loop == MainLoop::Fma ? "fma"
                                                          : "mma";
    if (usesTma() && problem.registerBody)
      chooseStaging();
    structs = gemmConfig();
    std::string arguments = addSize("rows", problem.m);
    for (size_t index = 0; index < problem.terms.size(); ++index)
      arguments += ",\n      " + addTerm(index);
    const auto callWith = [&](const std::string &outputs) {
      return "gf::" + loop + "Gemm<config::Gemm>(body, " + outputs + arguments +
             ");";
    };
    kernelTemplate.call =
        callWith(usesTma() ? "gf::Staged<config::Gemm>{}, " : "");
    if (staging)
      kernelTemplate.stagedCall = std::exchange(
          kernelTemplate.call, callWith(addBoxedTensors() + ", "));

    kernelTemplate.header =
        (usesTma() ? "sm90/gemm_" : "sm80/gemm_") + loop + ".cuh";
    kernelTemplate.declarations = inConfigNamespace(structs);
    kernelTemplate.clusterBlocks = tile.paired ? 2 : 1;
    kernelTemplate.blocks =
        tile.paired ? ceilDiv(maxTiles(), 2) * 2 : maxTiles();
    kernelTemplate.threads = tile.threads;
    kernelTemplate.blocksPerSm = tile.blocksPerSm;
    kernelTemplate.sharedBytes = tile.sharedBytes();
    kernelTemplate.persistent = kernelTemplate.usesTma = usesTma();
    kernelTemplate.dependent = usesTma() && mechanisms.dependentLaunch;
    return std::move(kernelTemplate);
  }

private:
  bool usesTma() const { return tile.loop == MainLoop::Wgmma; }

  void chooseStaging() {
    const Staging planned = planStaging(problem, tile);
    kernelTemplate.note = planned.whyNone;
    if (!planned.whyNone.empty())
      return;
    if (planned.stages < tile.stages)
      kernelTemplate.note =
          "it leaves room for " + std::to_string(planned.stages) + " stages";
    tile.stages = planned.stages;
    staging = planned;
  }

  std::string elementType() const {
    return problem.type == DType::F32
               ? "float"
               : "gf::" + std::string(toString(problem.type));
  }

  std::string gemmConfig() const {
    const char *ragged = problem.ragged == Ragged::M   ? "M"
                         : problem.ragged == Ragged::K ? "K"
                                                       : "None";
    const char *sharedName = shared == Shared::A   ? "A"
                             : shared == Shared::B ? "B"
                                                   : "None";
    ConfigStruct config("Gemm");
    config.line("using Element = " + elementType())
        .constant("auto kRagged", std::string("gf::Ragged::") + ragged)
        .flag("kEven", problem.even)
        .constant("int kGroups", spell(problem.groups, problem.dynamicGroups))
        .constant("int kColumns", spell(problem.n, problem.dynamicN))
        .integer("kParts", problem.parts)
        .integer("kPieces", problem.interleaved ? 1 : problem.parts)
        .integer("kLanes", problem.lanes)
        .flag("kReducesRows", problem.reducesRows)
        .integer("kTileM", tile.rows)
        .integer("kTileN", tile.columns)
        .integer("kTileK", tile.tileK(problem.type))
        .integer("kStages", tile.stages)
        .integer("kThreads", tile.threads)
        .constant("auto kShared", std::string("gf::Shared::") + sharedName)
        .integer("kRasterGroupTiles",
                 kRasterGroupLength /
                     (shared == Shared::A ? tile.columns : tile.rows));
    if (usesTma())
      config.flag("kPingPong", tile.isPingPong)
          .flag("kDependent", mechanisms.dependentLaunch)
          .flag("kGatherFence", mechanisms.gatherFence)
          .integer("kStagingBytes", tile.stagingBytes())
          .integer("kInputSlots", kInputSlots)
          .integer("kInputWords", staging ? staging->inputWords : 0);
    if (staging && problem.registerBody)
      config.integer("kOutputWords", staging->outputWords)
          .integer("kOutputSlots", staging->outputSlots)
          .integer("kBoxColumns", staging->boxColumns)
          .integer("kReducers", problem.registerBody->reducers)
          .integer("kColumnValues", problem.registerBody->columnValues)
          .integer("kMaximumValues", problem.registerBody->maximumValues)
          .flag("kTakesMaximum", problem.registerBody->takesMaximum)
          .flag("kUnrollsBoxes", problem.registerBody->isShort);
    return config.str();
  }

  std::string operandConfig(const std::string &name, const GemmTerm &term,
                            bool isA) const {
    const MatrixOperand &matrix = isA ? term.a : term.b.front();
    const OperandAccess access = accessOf(problem, term, isA);
    return ConfigStruct(name)
        .flag("kIsA", isA)
        .flag("kKContiguous", matrix.kContiguous)
        .flag("kGathered", matrix.gathered)
        .flag("kDecoded", matrix.decoded)
        .integer("kFetchedWords", matrix.fetchedWords)
        .constant("long long kRowStride",
                  spell(matrix.rowStride, matrix.dynamic))
        .constant("long long kGroupStride",
                  spell(matrix.groupStride, matrix.dynamic))
        .integer("kAlignment", access.alignment)
        .flag("kWholeChunks", access.wholeChunks)
        .str();
  }

  std::string addParameter(const std::string &name, const SizeExpr &size) {
    kernelTemplate.parameters.push_back({"long long", name, size});
    return name;
  }

  std::string addSize(const std::string &name, const SizeExpr &size) {
    return "int(" + addParameter(name, size) + ")";
  }

  std::string addStrides(const std::string &name, const MatrixOperand &matrix) {
    if (!matrix.dynamic)
      return "{}";
    const std::string row =
        addParameter(name + "RowStride", matrix.dynamic->rowStride);
    return "{" + row + ", " +
           addParameter(name + "GroupStride", matrix.dynamic->groupStride) +
           "}";
  }

  std::string addMatrix(const std::string &name, const MatrixOperand &matrix) {
    if (matrix.decoded)
      return "nullptr";
    kernelTemplate.parameters.push_back(
        {"const " + elementType() + " *", name, matrix.view});
    if (matrix.dynamic)
      return name + " + " +
             addParameter(name + "Offset", matrix.dynamic->offset);
    return matrix.offset == 0 ? name
                              : name + " + " + std::to_string(matrix.offset);
  }

  /// `map` lacks the dimension of groups, which it gets if they have a stride.
  std::string addMap(const std::string &name, plan::TensorMap map,
                     int64_t groupStride) {
    if (groupStride != 0) {
      map.dims.push_back(problem.countGroups());
      map.byteStrides.emplace_back(groupStride * byteWidth(map.type));
      map.box.push_back(1);
    }
    kernelTemplate.parameters.push_back(
        {"const __grid_constant__ gf::TensorMap", name + "Map",
         std::move(map)});
    return "&" + name + "Map";
  }

  /// A box is one panel of the tile, as common/gemm_operand.cuh lays it out, or
  /// half of one if a pair shares it.
  std::string addMap(const std::string &name, const GemmTerm &term,
                     const MatrixOperand &matrix) {
    if (!usesTma() || matrix.gathered || matrix.decoded)
      return "nullptr";
    const bool isA = &matrix == &term.a;
    const StoredShape shape = storedShape(problem, term, isA);
    const int64_t width = byteWidth(problem.type);
    const int outer =
        isA ? tile.rows : tile.columns / static_cast<int>(term.b.size());
    const int rows = matrix.kContiguous ? outer : tile.tileK(problem.type);
    const bool isShared = shared == (isA ? Shared::A : Shared::B);
    return addMap(name,
                  {.base = {matrix.view.buffer,
                            matrix.view.byteOffset + matrix.offset * width},
                   .type = problem.type,
                   .dims = {shape.columns, shape.rows},
                   .byteStrides = {matrix.rowStride * width},
                   .box = {kPanelBytes / static_cast<int>(width),
                           isShared ? rows / 2 : rows},
                   .swizzleBytes = kPanelBytes},
                  matrix.groupStride);
  }

  std::string addBoxedTensor(const std::string &name, const BoxedTensor &tensor,
                             int boxColumns) {
    const int width = static_cast<int>(byteWidth(tensor.type));
    const int length = boxColumns * tensor.columnStride;
    const plan::View start{tensor.view.buffer,
                           tensor.view.byteOffset + tensor.offset * width};
    const std::string map =
        addMap(name,
               {.base = start,
                .type = tensor.type,
                .dims = {problem.n * tensor.columnStride, problem.m},
                .byteStrides = {tensor.rowStride * width},
                .box = {length, kWarpRows},
                .swizzleBytes = length * width},
               tensor.groupStride);
    if (problem.ragged != Ragged::M ||
        tensor.access == BoxedTensor::Access::Load)
      return "{" + map + "}";
    kernelTemplate.parameters.push_back({"char *", name, start});
    return "{" + map + ", " + name + "}";
  }

  std::string addBoxedTensors() {
    std::string types, values;
    int inputWords = 0, outputWords = 0, count = 0;
    for (const BoxedTensor &tensor : problem.registerBody.value().tensors) {
      const bool isOutput = tensor.access != BoxedTensor::Access::Load;
      int &words = isOutput ? outputWords : inputWords;
      const std::string number = std::to_string(count++);
      structs +=
          ConfigStruct("Tensor" + number)
              .flag("kIsOutput", isOutput)
              .flag("kAdds", tensor.access == BoxedTensor::Access::Add)
              .flag("kGrouped", tensor.groupStride != 0)
              .integer("kStride", tensor.columnStride)
              .integer("kWords", tensor.words())
              .integer("kFirstWord", words)
              .stride("kRowBytes", tensor.rowStride * byteWidth(tensor.type))
              .str();
      words += tensor.words();
      types += ", config::Tensor" + number;
      values +=
          (values.empty() ? "" : ", ") +
          addBoxedTensor("tensor" + number, tensor, staging.value().boxColumns);
    }
    return "\n      gf::Boxed<config::Gemm" + types + ">{" + values + "}";
  }

  /// A K that could count tokens is a parameter even where it is known, so
  /// that the source does not depend on the token count.
  std::string addK(const std::string &name, const GemmTerm &term) {
    const std::optional<int64_t> known = term.k.asConstant();
    return known && (term.a.kContiguous || term.b.front().kContiguous)
               ? std::to_string(*known)
               : addSize(name, term.k);
  }

  std::string addTerm(size_t index) {
    const GemmTerm &term = problem.terms[index];
    const std::string number = std::to_string(index);
    structs += operandConfig("A" + number, term, true);
    structs += operandConfig("B" + number, term, false);
    structs += ConfigStruct("Term" + number)
                   .integer("kIndex", static_cast<int64_t>(index))
                   .line("using A = A" + number)
                   .line("using B = B" + number)
                   .str();

    std::string values = addK("k" + number, term);
    values += ", " + addMatrix("lhs" + number, term.a) + ", {";
    std::string maps = addMap("lhs" + number, term, term.a) + ", {";
    for (size_t piece = 0; piece < term.b.size(); ++piece) {
      const std::string name = "rhs" + number + "_" + std::to_string(piece);
      const std::string separator = piece + 1 < term.b.size() ? ", " : "}";
      values += addMatrix(name, term.b[piece]) + separator;
      maps += addMap(name, term, term.b[piece]) + separator;
    }
    if (term.a.dynamic || term.b.front().dynamic) {
      values += ", {" + addStrides("lhs" + number, term.a);
      values += ", " + addStrides("rhs" + number, term.b.front()) + "}";
    }
    const std::string types = "<config::Gemm, config::Term" + number + ">";
    return usesTma()
               ? "gf::MappedTerm" + types + "{{" + values + "}, " + maps + "}"
               : "gf::Term" + types + "{" + values + "}";
  }

  /// Whatever the offsets: each boundary between groups adds at most one tile.
  SizeExpr maxTiles() const {
    SizeExpr rowTiles = ceilDiv(problem.m, tile.rows);
    if (problem.ragged == Ragged::M)
      rowTiles = min(rowTiles + problem.countGroups(), problem.m);
    if (problem.ragged == Ragged::K)
      rowTiles = rowTiles * problem.countGroups();
    return rowTiles *
           ceilDiv(problem.countColumns(), tile.columns / problem.parts);
  }

  const GemmProblem &problem;
  Tile tile;
  Mechanisms mechanisms;
  Shared shared;
  std::optional<Staging> staging; ///< If the epilogue runs in registers.
  GemmTemplate kernelTemplate;
  std::string structs;
};

std::optional<Tile> findTile(std::string_view name, std::string_view target) {
  for (const Tile &tile : tilesFor(describeGpu(target)))
    if (tile.name == name)
      return tile;
  return std::nullopt;
}

} // namespace

bool takesRegisterBody(std::string_view tile, std::string_view target) {
  const std::optional<Tile> found = findTile(tile, target);
  return found && found->loop == MainLoop::Wgmma;
}

std::optional<GemmTemplate> buildGemmTemplate(const GemmProblem &problem,
                                              std::string_view tile,
                                              std::string_view target,
                                              const Mechanisms &mechanisms) {
  const std::optional<Tile> found = findTile(tile, target);
  if (!found || !whyUnfit(*found, problem).empty())
    return std::nullopt;
  return GemmPrinter(problem, *found, mechanisms).print();
}

} // namespace gradfuse::cuda
