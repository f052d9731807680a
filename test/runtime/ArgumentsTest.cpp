#include "test/runtime/OnSimulator.h"

#include <algorithm>
#include <cstring>
#include <dlpack/dlpack.h>
#include <numeric>
#include <random>

namespace gradfuse::test {
namespace {

using Bytes = std::vector<uint8_t>;
using Arguments = OnSimulator;

TEST_F(Arguments, AreRefusedByNameBeforeAnyLaunch) {
  configure([](sim::Config &config) { config.deviceCount = 2; });
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 5), other(device, 7), elsewhere(*open(1), 5);
  const auto withX = [&](const Tensor &x) {
    return layer.forward({{"x", x}, {"w", step.w}, {"ids", step.ids}},
                         step.results());
  };
  const auto saved = withX(step.x);
  const Tensor halves = *device.allocate(DType::BF16, {5, 4});
  takeLaunches();

  EXPECT_ERROR(withX(halves), InvalidArgument,
               "input 'x': expected tensor<?x4xf32>, found tensor<5x4xbf16>");
  EXPECT_ERROR(withX(other.x), InvalidArgument, "'ids'", "tensor<7xi32>", "'x'",
               "found tensor<5xi32>");
  EXPECT_ERROR(withX(elsewhere.x), InvalidArgument, "'x'", "cuda:0", "cuda:1");
  EXPECT_ERROR(withX(*hostTensor(DType::F32, {5, 4})), InvalidArgument, "'x'",
               "host memory");
  EXPECT_ERROR(withX({.shape = {5, 4}, .place = device.place()}),
               InvalidArgument, "'x'", "null");
  EXPECT_ERROR(withX(viewOf(step.x, 0, {-5, 4})), InvalidArgument, "'x'", "-5");
  EXPECT_ERROR(withX(viewOf(step.x, 0, {5, 4}, {1})), InvalidArgument, "'x'",
               "2 strides");
  EXPECT_ERROR(withX(viewOf(step.x, 0, {5, 4}, {INT64_MIN, 1})),
               InvalidArgument, "'x'", "2^46");
  EXPECT_ERROR(withX(viewOf(step.x, 0, std::vector<int64_t>(40, 1))),
               InvalidArgument, "'x'", "rank");
  EXPECT_ERROR(withX(viewOf(step.x, 0, {int64_t{1} << 31, 4})), InvalidArgument,
               "'x'", "2147483647");
  EXPECT_ERROR(layer.forward({{"x", step.x}}, step.results()), InvalidArgument,
               "input 'w' is missing");
  EXPECT_ERROR(layer.forward(step.inputs(), {}), InvalidArgument,
               "result 'y' is missing");
  EXPECT_ERROR(layer.forward(step.inputs(), {{"z", step.y}}), InvalidArgument,
               "'z'", "it has 'y'");
  EXPECT_ERROR(layer.forward(step.inputs(), {{"y", step.y}, {"y", step.dx}}),
               InvalidArgument, "'y' is given twice");
  EXPECT_ERROR(layer.backward(*saved, {}, step.gradients()), InvalidArgument,
               "'grad.y' is missing");
  EXPECT_ERROR(layer.backward(*saved, other.cotangents(), step.gradients()),
               InvalidArgument, "'grad.y'", "tensor<5x4xf32>");
  EXPECT_ERROR(
      layer.backward(*saved, step.cotangents(), {{"grad.ids", step.dx}}),
      InvalidArgument, "'grad.ids'");
  EXPECT_TRUE(takeLaunches().empty());
}

TEST_F(Arguments, BackwardRefusesAForeignOrMovedStateAndAForwardOnlyPlan) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 5);
  auto saved = layer.forward(step.inputs(), step.results());
  EXPECT_ERROR(
      load(device, squarePlan()).backward(*saved, step.cotangents(), {}),
      InvalidArgument, "another executable");
  const Saved moved = std::move(*saved);
  EXPECT_ERROR(layer.backward(*saved, step.cotangents(), {}), InvalidArgument,
               "moved");

  const Executable identity = load(device, identityPlan(DType::F32, {4}));
  const auto copied = identity.forward({{"in", step.w}}, {{"out", step.dw}});
  EXPECT_ERROR(identity.backward(*copied, {}, {}), InvalidArgument,
               "@identity has no backward");
}

TEST_F(Arguments, OutputsMayNotOverlapButMayInterleave) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 5);
  const auto into = [&](const Tensor &y) {
    return layer.forward(step.inputs(), {{"y", y}});
  };
  EXPECT_ERROR(into(step.x), InvalidArgument, "result 'y' overlaps input 'x'");
  EXPECT_ERROR(into(viewOf(step.y, 0, {5, 4}, {0, 1})), InvalidArgument, "'y'",
               "share memory");
  const auto saved = into(step.y);
  EXPECT_ERROR(layer.backward(*saved, step.cotangents(),
                              {{"grad.w", step.w}, {"grad.x", step.dx}}),
               InvalidArgument, "'grad.w' overlaps input 'w'");
  EXPECT_ERROR(layer.backward(
                   *saved, step.cotangents(),
                   {{"grad.x", step.dx}, {"grad.w", viewOf(step.dx, 64, {4})}}),
               InvalidArgument, "'grad.x' overlaps gradient 'grad.w'");

  const Executable identity = load(device, identityPlan(DType::F32, {2, 2}));
  const Tensor matrix =
      upload(device, DType::F32, {2, 4}, Floats{1, 2, 0, 0, 3, 4, 0, 0});
  const auto columns = [&](int first) {
    return viewOf(matrix, 4 * first, {2, 2}, {4, 1});
  };
  EXPECT_ERROR(identity.forward({{"in", columns(0)}}, {{"out", columns(1)}}),
               InvalidArgument, "overlaps");
  ASSERT_OK(identity.forward({{"in", columns(0)}}, {{"out", columns(2)}}));
  EXPECT_EQ(download(device, matrix), (Floats{1, 2, 1, 2, 3, 4, 3, 4}));
}

TEST_F(Arguments, ABroadcastCotangentAndAStridedInputMatchDenseCopies) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  SquareStep dense(device, 6), strided(device, 6);
  dense.dy = upload(device, DType::F32, {6, 4}, Floats(24, 3));
  strided.dy =
      viewOf(upload(device, DType::F32, {}, Floats{3}), 0, {6, 4}, {0, 0});
  const Floats x = download(device, dense.x);
  Floats transposed(25);
  for (int i = 0; i < 24; ++i)
    transposed[1 + i % 4 * 6 + i / 4] = x[i];
  strided.x =
      viewOf(upload(device, DType::F32, {25}, transposed), 4, {6, 4}, {1, 6});
  ASSERT_OK(dense.run(layer));
  ASSERT_OK(strided.run(layer));
  EXPECT_EQ(download(device, strided.y), download(device, dense.y));
  EXPECT_EQ(download(device, strided.dx), download(device, dense.dx));
  EXPECT_EQ(download(device, strided.dw), download(device, dense.dw));
}

/// A view with its axes permuted, padded and flipped, at any byte offset.
struct RandomView {
  RandomView(std::mt19937 &random, DType type,
             const std::vector<int64_t> &shape, bool mayBroadcast)
      : shape(shape), strides(shape.size()), width(byteWidth(type)) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2)
      std::ranges::shuffle(order, random);
    int64_t stride = 1;
    offset = random() % 3 ? 0 : random() % 16;
    for (const size_t axis : order) {
      const unsigned twist = random() % 8;
      stride *= twist == 0 ? 2 : 1;
      strides[axis] = twist == 1 ? -stride : stride;
      offset += twist == 1 ? stride * (shape[axis] - 1) * width : 0;
      if (twist == 2 && mayBroadcast)
        strides[axis] = 0;
      stride *= shape[axis];
    }
    bytes.resize(stride * width + 16);
    std::ranges::generate(bytes, std::ref(random));
  }

  uint8_t *element(int64_t index) {
    int64_t at = offset;
    for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
      at += index % shape[axis] * strides[axis] * width;
    return &bytes[at];
  }

  std::vector<int64_t> shape, strides;
  int64_t width, offset;
  Bytes bytes;
};

TEST_F(Arguments, AnyViewIsReadAndWrittenExactly) {
  configure([](sim::Config &config) { config.smCount = 1; });
  const Device device = *open();
  std::mt19937 random(1);
  const std::vector<int64_t> shapes[] = {
      {}, {3, 8}, {2, 1, 3, 4}, {2, 2, 2, 2, 2, 2, 2}, {70, 33}};
  for (const DType type : {DType::I1, DType::BF16, DType::F32, DType::I64}) {
    for (const auto &shape : shapes) {
      const Executable identity = load(device, identityPlan(type, shape));
      for (int trial = 0; trial < 8; ++trial) {
        RandomView in(random, type, shape, true),
            out(random, type, shape, false);
        const auto place = [&](const RandomView &view) {
          return upload(device, DType::I1, {std::ssize(view.bytes)},
                        view.bytes);
        };
        const Tensor outMemory = place(out);
        Tensor from = viewOf(place(in), in.offset, shape, in.strides);
        Tensor to = viewOf(outMemory, out.offset, shape, out.strides);
        from.type = to.type = type;
        ASSERT_OK(identity.forward({{"in", from}}, {{"out", to}})->check());
        for (int64_t i = 0; i < to.elementCount(); ++i)
          std::memcpy(out.element(i), in.element(i), out.width);
        ASSERT_EQ(download<uint8_t>(device, outMemory), out.bytes);
      }
    }
  }
}

TEST_F(Arguments, PassThroughDLPack) {
  const Device device = *open();
  SquareStep step(device, 5);
  const Tensor memory = step.x;
  DLTensor foreign = toDLPack<DLTensor>(step.x);
  EXPECT_EQ(foreign.device.device_type, kDLCUDA);
  EXPECT_EQ(foreign.dtype.code, kDLFloat);
  EXPECT_EQ(foreign.dtype.bits, 32);
  EXPECT_EQ(foreign.strides[0], 4);

  foreign.data = static_cast<char *>(foreign.data) - 32;
  foreign.byte_offset = 32;
  foreign.strides = nullptr;
  step.x = *fromDLPack(foreign);
  ASSERT_OK(step.run(load(device, squarePlan())));
  step.expectOutputs();

  foreign.dtype = {kDLBfloat, 16, 1};
  EXPECT_EQ(fromDLPack(foreign)->type, DType::BF16);
  foreign.device.device_type = kDLROCM;
  EXPECT_ERROR(fromDLPack(foreign), InvalidArgument, "device type 10");
  foreign.dtype = {kDLFloat, 64, 1};
  EXPECT_ERROR(fromDLPack(foreign), InvalidArgument, "64 bits");
}

} // namespace
} // namespace gradfuse::test
