#include "runtime/core/files/PlanFile.h"

#include "runtime/core/Access.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/files/Files.h"
#include "test/runtime/SamplePlans.h"
#include "test/runtime/Support.h"

#include <algorithm>
#include <cstring>
#include <functional>

namespace gradfuse::test {
namespace {

using namespace plan;

Launch &firstLaunch(Phase &phase) {
  return std::get<Launch>(phase.commands[0]);
}

Plan planWithEveryField() {
  PlanData data = squarePlan();
  data.symbols = {"T", "begin", "count"};
  data.innerDims = {Dim::symbol(0, 8)};
  data.tensors[square::GradW].accumulates = true;
  data.buffers[square::H].label = "h";
  data.kernels[1].cubin = "binary";
  addTensor(data, {"count", Role::Input, DType::I64});
  addTensor(data, {"new_count", Role::Result, DType::I64, {}, 7});
  addTensor(data,
            {"grad.loss", Role::Cotangent, DType::BF16, {}, -1, false, true});
  data.buffers.push_back({Storage::Constant, 3, -1, "abc"});
  const SizeExpr rows = SizeExpr::symbol(2);
  Launch launch = firstLaunch(data.forward);
  launch.blocks = max(min(ceilDiv(rows * 3, 2) + 1, 100), 5);
  launch.sharedBytes = 512;
  launch.persistentBlocksPerSm = 2;
  launch.arguments.emplace_back(
      TensorMap{{13, 16}, DType::F16, {8, rows}, {48}, {8, 2}, 32});
  launch.info = {1, 2, 3, {"a.mlir:1:2 gf.mul"}, {"a note"}};
  data.forward.commands.emplace_back(
      Repeat{SizeExpr::symbol(0), 64, 1, 2, {launch}});
  return *makePlan(data);
}

void expectEveryField(const Plan &plan,
                      std::string_view header = "common/status.cuh") {
  using Ints = std::vector<int>;
  EXPECT_EQ(plan.name(), "square");
  EXPECT_EQ(plan.target(), "sm_80");
  const std::vector<TensorInfo> &signature = plan.signature();
  ASSERT_EQ(signature.size(), 10U);
  EXPECT_EQ(signature[0].shape, (Dims{kDynamicSize, 4}));
  EXPECT_TRUE(signature[6].accumulates);
  EXPECT_EQ(signature[8].overwrites, "count");
  EXPECT_TRUE(signature[9].defaultsToOne);
  EXPECT_EQ(signature[9].type, DType::BF16);

  const PlanData &data = dataOf(plan);
  EXPECT_EQ(data.symbols.at(2), "count");
  EXPECT_EQ(data.buffers.at(7).label, "h");
  EXPECT_EQ(data.buffers.at(13).contents, "abc");
  EXPECT_EQ(data.kernels.at(1).cubin, "binary");
  EXPECT_EQ(data.checks.at(0), "ids: expected 0 or more");
  EXPECT_EQ(data.innerDims.at(0), Dim::symbol(0, 8));
  ASSERT_EQ(data.headers.size(), 1U);
  EXPECT_EQ(data.headers[0].name, header);
  EXPECT_EQ(std::get<Launch>(data.backward.commands.at(0)).feeds, (Ints{5, 6}));

  const auto &repeat = std::get<Repeat>(data.forward.commands.at(2));
  EXPECT_EQ(repeat.chunkRows, 64);
  EXPECT_EQ(repeat.countSymbol, 2);
  const Launch &launch = repeat.body.at(0);
  const int64_t symbols[] = {0, 0, 7};
  EXPECT_EQ(launch.blocks.evaluate(symbols), 12);
  EXPECT_EQ(
      (Ints{launch.threads, launch.sharedBytes, launch.persistentBlocksPerSm}),
      (Ints{32, 512, 2}));
  EXPECT_EQ(launch.writes, (Ints{7, 8}));
  EXPECT_EQ(launch.info.matmulFlops, SizeExpr(3));
  EXPECT_EQ(launch.info.notes.at(0), "a note");
  const auto &map = std::get<TensorMap>(launch.arguments.back());
  EXPECT_EQ(map.base.byteOffset, SizeExpr(16));
  EXPECT_EQ(map.byteStrides.at(0), SizeExpr(48));
  EXPECT_EQ(map.box, (Ints{8, 2}));
  EXPECT_EQ(map.swizzleBytes, 32);
}

TEST(PlanFiles, KeepEveryField) {
  const ScratchFolder folder;
  ASSERT_OK(planWithEveryField().save(folder / "a.plan"));
  expectEveryField(*Plan::load(folder / "a.plan"));
}

TEST(PlanFiles, OfTheFirstFormatStillOpenWhole) {
  const auto frozen =
      Plan::load(GRADFUSE_TEST_DATA "/frozen/0.1/every-field.plan");
  ASSERT_OK(frozen);
  expectEveryField(*frozen, "status.cuh");
  const PlanData &data = dataOf(*frozen);
  const auto &launch = std::get<Launch>(data.forward.commands.at(0));
  EXPECT_EQ(launch.clusterBlocks, 1);
  EXPECT_FALSE(launch.dependent);
  EXPECT_EQ(data.kernels.at(0).leanSource, "");
  EXPECT_TRUE(data.hints.empty());
}

TEST(PlanFiles, KeepWhatTheSecondFormatAdded) {
  PlanData data = squarePlan();
  data.target = "sm_90a";
  data.kernels[1].leanSource = "#include \"common/ptx.cuh\"";
  firstLaunch(data.forward).clusterBlocks = 4;
  firstLaunch(data.backward).dependent = true;
  data.hints = {512};
  data.innerDims = {Dim{{{3, {0, 0}}, {-1, {}}}}};
  data.tensors[square::X].pinnedBy = {"", "gf.mul"};
  data.tensors[square::Ids].tiedBy = {"gf.add"};
  const std::string bytes = makePlan(data)->toBytes();
  EXPECT_EQ(bytes[8], 2);

  PlanData read = dataOf(*Plan::fromBytes(bytes));
  EXPECT_EQ(read.hints, data.hints);
  EXPECT_EQ(read.innerDims, data.innerDims);
  EXPECT_EQ(read.tensors[square::X].pinnedBy.at(1), "gf.mul");
  EXPECT_EQ(read.tensors[square::Ids].tiedBy.at(0), "gf.add");
  EXPECT_EQ(read.kernels[1].leanSource, data.kernels[1].leanSource);
  EXPECT_EQ(std::ranges::count(read.headers, "common/ptx.cuh", &Header::name),
            1);
  EXPECT_EQ(firstLaunch(read.forward).clusterBlocks, 4);
  EXPECT_FALSE(firstLaunch(read.forward).dependent);
  EXPECT_TRUE(firstLaunch(read.backward).dependent);
}

TEST(Plans, GiveTheShapesThatInputsImply) {
  const Plan plan = *makePlan(squarePlan());
  const auto signature =
      plan.signatureFor({{"x", {.shape = {7, 4}}},
                         {"w", {.shape = {4}}},
                         {"ids", {.type = DType::I32, .shape = {7}}}});
  EXPECT_EQ(signature->at(square::GradX).shape, (Dims{7, 4}));
  EXPECT_ERROR(plan.signatureFor({}), InvalidArgument, "'x' is missing");
}

TEST(PlanFiles, RefuseAnyCutOrFlippedByte) {
  const std::string bytes = makePlan(squarePlan())->toBytes();
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 1;
    EXPECT_ERROR(Plan::fromBytes(flipped), InvalidFile);
    EXPECT_ERROR(Plan::fromBytes(bytes.substr(0, i)), InvalidFile);
  }
  EXPECT_ERROR(Plan::fromBytes(withPreamble(bytes.substr(32, 500))),
               InvalidFile, "malformed");
}

TEST(PlanFiles, NameTheFileAndALaterFormat) {
  const ScratchFolder folder;
  std::string bytes = makePlan(squarePlan())->toBytes();
  bytes[8] = 99;
  ASSERT_OK(files::writeWhole(folder / "later.plan", bytes));
  EXPECT_ERROR(Plan::load(folder / "later.plan"), InvalidFile, "later.plan",
               "found 99", "later gradfuse");
  EXPECT_ERROR(Plan::load(folder / "absent.plan"), Io, "absent.plan",
               "No such file");
  EXPECT_ERROR(Plan::load(folder.path), Io, "folder");
}

TEST(PlanFiles, RefuseAnIntactFileThatMakesNoSense) {
  using namespace square;
  const auto refuses = [](const char *words,
                          const std::function<void(PlanData &)> &spoil) {
    PlanData data = squarePlan();
    spoil(data);
    EXPECT_ERROR(Plan::fromBytes(encode(data)), InvalidFile, words);
    EXPECT_ERROR(makePlan(data), Internal, words);
  };
  refuses("name is taken", [](PlanData &p) { p.tensors[W].name = "x"; });
  refuses("unknown element type",
          [](PlanData &p) { std::memset(&p.tensors[W].type, 99, 1); });
  refuses("rank", [](PlanData &p) { p.tensors[W].shape.resize(17); });
  refuses("no input binds",
          [](PlanData &p) { p.tensors[Y].shape[0] = Dim::symbol(1); });
  refuses("no input binds", [](PlanData &p) {
    p.symbols.emplace_back("U");
    p.tensors[W].shape = {Dim{{{1, {0, 1}}}}};
  });
  for (const int64_t factor : {int64_t{0}, int64_t{1} << 31, INT64_MIN})
    refuses("factor",
            [&](PlanData &p) { p.innerDims = {Dim::symbol(0, factor)}; });
  refuses("negative", [](PlanData &p) { p.innerDims = {Dim::constant(-1)}; });
  refuses("2^31 or more", [](PlanData &p) {
    p.innerDims = {Dim::constant(kMaxDynamicSize + 1)};
  });
  refuses("two constant terms", [](PlanData &p) {
    p.innerDims = {Dim{{{1, {0}}, {1, {}}, {2, {}}}}};
  });
  refuses("size hint", [](PlanData &p) { p.hints = {-1}; });
  refuses("size hint", [](PlanData &p) { p.hints = {1, 1}; });
  refuses("an axis that it lacks",
          [](PlanData &p) { p.tensors[W].tiedBy = {"", "gf.mul"}; });
  refuses("not an input of its type",
          [](PlanData &p) { p.tensors[Y].overwrites = W; });
  refuses("does not have its tensor",
          [](PlanData &p) { p.tensors[Y].overwrites = X; });
  refuses("default to 1",
          [](PlanData &p) { p.tensors[GradY].defaultsToOne = true; });
  refuses("no such tensor", [](PlanData &p) { p.buffers[X].tensor = 7; });
  refuses("no value there",
          [](PlanData &p) { p.buffers[H].bytes = SizeExpr::symbol(3); });
  refuses("its contents",
          [](PlanData &p) { p.buffers[H].storage = Storage::Constant; });
  refuses("identifier", [](PlanData &p) { p.kernels[0].name = "../a"; });
  refuses("no such kernel",
          [](PlanData &p) { firstLaunch(p.forward).kernel = 3; });
  refuses("thread count",
          [](PlanData &p) { firstLaunch(p.forward).threads = 1025; });
  refuses("buffer 10",
          [](PlanData &p) { firstLaunch(p.forward).arguments[0] = View{10}; });
  refuses("may not write",
          [](PlanData &p) { firstLaunch(p.forward).writes = {X}; });
  refuses("may not write",
          [](PlanData &p) { firstLaunch(p.backward).writes = {H}; });
  refuses("does not have its tensor",
          [](PlanData &p) { firstLaunch(p.backward).reads = {Y}; });
  refuses("not a gradient",
          [](PlanData &p) { firstLaunch(p.backward).feeds = {X}; });
  refuses("phase's workspace",
          [](PlanData &p) { p.backward.workspace.clear(); });
  refuses("grad.w: no launch writes",
          [](PlanData &p) { p.backward.commands.pop_back(); });
  refuses("symbols of its own", [](PlanData &p) {
    p.forward.commands.emplace_back(Repeat{1, 1, 0, 0});
  });
  refuses("ranks", [](PlanData &p) {
    firstLaunch(p.forward).arguments[0] = TensorMap{{X}};
  });
  refuses("multiple of 16 bytes", [](PlanData &p) {
    firstLaunch(p.forward).arguments[0] =
        TensorMap{{X}, DType::BF16, {8}, {}, {4}};
  });
  refuses("wider than its swizzle", [](PlanData &p) {
    firstLaunch(p.forward).arguments[0] =
        TensorMap{{X}, DType::F32, {32}, {}, {32}, 64};
  });
  for (const int blocks : {0, 9})
    refuses("1 to 8 blocks", [&](PlanData &p) {
      firstLaunch(p.forward).clusterBlocks = blocks;
    });
  refuses("whole clusters", [](PlanData &p) {
    firstLaunch(p.forward).blocks = 3;
    firstLaunch(p.forward).clusterBlocks = 2;
  });
  refuses("need sm_90",
          [](PlanData &p) { firstLaunch(p.forward).clusterBlocks = 2; });
  refuses("need sm_90",
          [](PlanData &p) { firstLaunch(p.backward).dependent = true; });
  refuses("lean variant", [](PlanData &p) {
    p.target = "cpu";
    p.kernels[0].leanSource = "lean";
  });
}

} // namespace
} // namespace gradfuse::test
