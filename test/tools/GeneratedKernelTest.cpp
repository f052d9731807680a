// What the simulator counts and allows in kernels that the compiler printed.
#include "gradfuse/Compiler.h"
#include "gradfuse/Runtime.h"
#include "tools/cli/RandomInputs.h"
#include "tools/sim/Control.h"

#include <gtest/gtest.h>

#include <span>

using namespace gradfuse;
using namespace gradfuse::cli;

namespace {

class GeneratedKernelTest : public testing::Test {
protected:
  void TearDown() override { gradfuseSimReset(); }

  Device device = *Device::cuda();
};

// Every row of every float tensor is a whole number of 128-byte lines.
constexpr const char *kAlignedLayer = R"(
!x = tensor<?x256xbf16>
!h = tensor<?x128xbf16>
!up = tensor<2x256x256xbf16>
!down = tensor<2x256x128xbf16>
!e = tensor<?x1xi32>
!g = tensor<?x1xf32>
func.func @f(%x: !x {gf.grad}, %up: !up {gf.grad}, %down: !down {gf.grad = f32},
             %experts: !e, %gates: !g) -> !x {
  %o, %s, %i = gf.moe_plan %experts num_experts(2)
      : (!e) -> (tensor<3xi32>, tensor<?xi32>, !e)
  %rows = gf.moe_gather %x, %s, %i : (!x, tensor<?xi32>, !e) -> !x
  %h = gf.grouped_gemm %rows, %up, %o : (!x, !up, tensor<3xi32>) -> !x
  %a = gf.silu_mul %h : (!x) -> !h
  %y = gf.grouped_gemm %a, %down, %o : (!h, !down, tensor<3xi32>) -> !x
  %out = gf.moe_combine %y, %gates, %s, %i : (!x, !g, tensor<?xi32>, !e) -> !x
  return %out : !x
})";

TEST_F(GeneratedKernelTest, AlignedShapesWasteNoSectorsAndNoBanks) {
  const Source source{"layer", kAlignedLayer};
  const Plan plan = *compile(source, {.grad = true});
  NamedTensors inputs, results, cotangents, gradients;
  for (const auto &[name, tensor] :
       *completeAtRandom({}, plan, source, {.tokens = 256}))
    (name.starts_with("grad.") ? cotangents : inputs)
        .push_back({name, *device.upload(tensor)});
  for (const TensorInfo &info : *plan.signatureFor(inputs))
    if (info.role == TensorRole::Result || info.role == TensorRole::Gradient)
      (info.role == TensorRole::Result ? results : gradients)
          .push_back({info.name, *device.allocate(info.type, info.shape)});
  const Executable layer = *device.load(plan);
  gradfuseSimClearLogs();
  ASSERT_TRUE(
      layer.backward(*layer.forward(inputs, results), cotangents, gradients));

  ASSERT_EQ(gradfuseSimLaunchCount(), 10U);
  for (size_t i = 0; i < gradfuseSimLaunchCount(); ++i) {
    const sim::LaunchRecord &launch = *gradfuseSimLaunch(i);
    // A sort scatters by nature.
    if (std::string_view(launch.name).find("sort") != std::string_view::npos)
      continue;
    EXPECT_EQ(launch.total.bankConflicts, 0U) << launch.name;
    EXPECT_LE(launch.total.sectors, 1.1 * launch.total.fewestSectors)
        << launch.name;
  }
}

constexpr const char *kWideRows = R"(
!x = tensor<?x32768xf32>
func.func @f(%x: !x) -> (!x {gf.name = "twice"}, tensor<?xf32> {gf.name = "sum"}) {
  %twice = gf.add %x, %x : !x
  %sum = gf.sum %x axes[1] : (!x) -> tensor<?xf32>
  return %twice, %sum : !x, tensor<?xf32>
})";

// Only the last row is ever written, so an address that wraps is a fault.
TEST_F(GeneratedKernelTest, RowsReachPast2To31Elements) {
  constexpr int64_t kRows = 70000, kColumns = 32768;
  const auto lastRow = [](Tensor tensor) {
    tensor.data = static_cast<char *>(tensor.data) +
                  tensor.byteSize() / kRows * (kRows - 1);
    tensor.shape[0] = 1;
    return tensor;
  };
  const auto valuesOf = [](const Tensor &host) {
    return std::span(static_cast<float *>(host.data), host.elementCount());
  };
  const Tensor x = *device.allocate(DType::F32, {kRows, kColumns});
  const Tensor twice = *device.allocate(DType::F32, {kRows, kColumns});
  const Tensor sum = *device.allocate(DType::F32, {kRows});
  const Tensor row = *hostTensor(DType::F32, {1, kColumns});
  std::ranges::fill(valuesOf(row), 3.0F);
  ASSERT_TRUE(device.copy(row, lastRow(x)));

  gradfuseSimSetBlockFilter([](void *, const char *, uint64_t block,
                               uint64_t count) { return block + 1 == count; },
                            nullptr);
  ASSERT_TRUE(device.load(*compileSource(kWideRows))
                  ->forward({{"x", x}}, {{"twice", twice}, {"sum", sum}}));
  EXPECT_EQ(valuesOf(*device.download(lastRow(sum))).front(), 3 * kColumns);
  EXPECT_EQ(
      std::ranges::count(valuesOf(*device.download(lastRow(twice))), 6.0F),
      kColumns);
}

} // namespace
