// Prints the constants, parameters and call of a product's kernel.
#include "lib/cuda/Product.h"

#include "lib/cuda/ConfigStruct.h"
#include "lib/cuda/Tiles.h"

#include <algorithm>

namespace gradfuse::cuda {
namespace {

using plan::SizeExpr;

/// With about as many tiles in flight as multiprocessors, bands of this height
/// keep the rows of A and the columns of B that they need about even.
constexpr int kBandRowTiles = 16;
constexpr int kPanelBytes = 128;

class ProductPrinter {
public:
  ProductPrinter(const ProductProblem &problem, const Tile &tile)
      : problem(problem), tile(tile) {}

  Skeleton print() && {
    const std::string loop = usesTma()                    ? "wgmma"
                             : tile.loop == MainLoop::Fma ? "fma"
                                                          : "mma";
    structs = productConfig();
    std::string arguments = "body, " + addSize("rows", problem.m);
    for (size_t index = 0; index < problem.terms.size(); ++index)
      arguments += ",\n      " + addTerm(index);

    skeleton.header = "product_" + loop + ".cuh";
    skeleton.declarations = inConfigNamespace(structs);
    skeleton.call =
        "gf::" + loop + "Product<config::Product>(" + arguments + ");";
    skeleton.blocks = mostTiles();
    skeleton.threads = tile.threads;
    skeleton.blocksPerSm = tile.blocksPerSm;
    skeleton.sharedBytes = tile.sharedBytes();
    skeleton.persistent = usesTma();
    return std::move(skeleton);
  }

private:
  bool usesTma() const { return tile.loop == MainLoop::Wgmma; }

  std::string elementType() const {
    return problem.type == DType::F32
               ? "float"
               : "gf::" + std::string(toString(problem.type));
  }

  std::string productConfig() const {
    const char *ragged = problem.ragged == Ragged::M   ? "M"
                         : problem.ragged == Ragged::K ? "K"
                                                       : "None";
    return ConfigStruct("Product")
        .line("using Element = " + elementType())
        .constant("auto kRagged", std::string("gf::Ragged::") + ragged)
        .integer("kGroups", problem.groups)
        .integer("kColumns", problem.n)
        .integer("kParts", problem.parts)
        .integer("kPieces", problem.interleaved ? 1 : problem.parts)
        .integer("kLanes", problem.lanes)
        .flag("kReducesRows", problem.reducesRows)
        .integer("kTileM", tile.rows)
        .integer("kTileN", tile.columns)
        .integer("kTileK", tile.depth(problem.type))
        .integer("kStages", tile.stages)
        .integer("kThreads", tile.threads)
        .flag("kTakesTurns", tile.takesTurns)
        .integer("kBandRowTiles", kBandRowTiles)
        .str();
  }

  std::string operandConfig(const std::string &name, const ProductTerm &term,
                            bool isA) const {
    const MatrixOperand &matrix = isA ? term.a : term.b.front();
    const OperandAccess access = accessOf(problem, term, isA);
    return ConfigStruct(name)
        .flag("kIsA", isA)
        .flag("kKContiguous", matrix.kContiguous)
        .flag("kGathered", matrix.gathered)
        .stride("kRowStride", matrix.rowStride)
        .stride("kGroupStride", matrix.groupStride)
        .integer("kAlignment", access.alignment)
        .flag("kWholeChunks", access.wholeChunks)
        .str();
  }

  std::string addSize(const std::string &name, const SizeExpr &size) {
    skeleton.parameters.push_back({"long long", name, size});
    return "int(" + name + ")";
  }

  std::string addMatrix(const std::string &name, const MatrixOperand &matrix) {
    skeleton.parameters.push_back(
        {"const " + elementType() + " *", name, matrix.view});
    return matrix.offset == 0 ? name
                              : name + " + " + std::to_string(matrix.offset);
  }

  /// A box is one panel of the tile, as product_operand.cuh lays it out.
  std::string addMap(const std::string &name, const ProductTerm &term,
                     const MatrixOperand &matrix) {
    if (!usesTma() || matrix.gathered)
      return "nullptr";
    const bool isA = &matrix == &term.a;
    const StoredShape shape = storedShape(problem, term, isA);
    const int64_t width = byteWidth(problem.type);
    const int outer =
        isA ? tile.rows : tile.columns / static_cast<int>(term.b.size());
    plan::TensorMap map{
        .base = {matrix.view.buffer,
                 matrix.view.byteOffset + matrix.offset * width},
        .type = problem.type,
        .dims = {shape.columns, shape.rows},
        .byteStrides = {matrix.rowStride * width},
        .box = {kPanelBytes / static_cast<int>(width),
                matrix.kContiguous ? outer : tile.depth(problem.type)},
        .swizzleBytes = kPanelBytes};
    if (matrix.groupStride != 0) {
      map.dims.emplace_back(problem.groups);
      map.byteStrides.emplace_back(matrix.groupStride * width);
      map.box.push_back(1);
    }
    skeleton.parameters.push_back({"const __grid_constant__ gf::TensorMap",
                                   name + "Map", std::move(map)});
    return "&" + name + "Map";
  }

  /// A K that could count tokens is a parameter even where it is known, so
  /// that the source does not depend on the token count.
  std::string addDepth(const std::string &name, const ProductTerm &term) {
    const std::optional<int64_t> known = term.k.asConstant();
    return known && (term.a.kContiguous || term.b.front().kContiguous)
               ? std::to_string(*known)
               : addSize(name, term.k);
  }

  std::string addTerm(size_t index) {
    const ProductTerm &term = problem.terms[index];
    const std::string number = std::to_string(index);
    structs += operandConfig("A" + number, term, true);
    structs += operandConfig("B" + number, term, false);
    structs += ConfigStruct("Term" + number)
                   .integer("kIndex", static_cast<int64_t>(index))
                   .line("using A = A" + number)
                   .line("using B = B" + number)
                   .str();

    std::string values = addDepth("depth" + number, term);
    values += ", " + addMatrix("lhs" + number, term.a) + ", {";
    std::string maps = addMap("lhs" + number, term, term.a) + ", {";
    for (size_t piece = 0; piece < term.b.size(); ++piece) {
      const std::string name = "rhs" + number + "_" + std::to_string(piece);
      const std::string separator = piece + 1 < term.b.size() ? ", " : "}";
      values += addMatrix(name, term.b[piece]) + separator;
      maps += addMap(name, term, term.b[piece]) + separator;
    }
    const std::string types = "<config::Product, config::Term" + number + ">";
    return usesTma()
               ? "gf::MappedTerm" + types + "{{" + values + "}, " + maps + "}"
               : "gf::Term" + types + "{" + values + "}";
  }

  /// Whatever the offsets: each boundary between groups adds at most one tile.
  SizeExpr mostTiles() const {
    SizeExpr rowTiles = ceilDiv(problem.m, tile.rows);
    if (problem.ragged == Ragged::M)
      rowTiles = min(rowTiles + problem.groups, problem.m);
    if (problem.ragged == Ragged::K)
      rowTiles = rowTiles * problem.groups;
    return rowTiles * plan::ceilDiv(problem.n, tile.columns / problem.parts);
  }

  const ProductProblem &problem;
  const Tile &tile;
  Skeleton skeleton;
  std::string structs;
};

} // namespace

std::optional<Skeleton> buildProductSkeleton(const ProductProblem &problem,
                                             std::string_view tile,
                                             std::string_view target) {
  const std::vector<Tile> tiles = tilesFor(describeGpu(target));
  const auto found = std::ranges::find(tiles, tile, &Tile::name);
  if (found == tiles.end() || !whyUnfit(*found, problem).empty())
    return std::nullopt;
  return ProductPrinter(problem, *found).print();
}

} // namespace gradfuse::cuda
