#include "test/runtime/SamplePlans.h"

#include "runtime/core/Errors.h"

#include <string>
#include <utility>

namespace gradfuse::test {

using namespace plan;

void addTensor(PlanData &plan, TensorSpec spec) {
  SizeExpr bytes = byteWidth(spec.type);
  for (const Dim &dim : spec.shape) {
    SizeExpr size = 0;
    for (const auto &[factor, symbols] : dim.terms) {
      SizeExpr term = factor;
      for (const int symbol : symbols)
        term = term * SizeExpr::symbol(symbol);
      size = size + term;
    }
    bytes = bytes * size;
  }
  plan.buffers.push_back({.storage = Storage::Caller,
                          .bytes = bytes,
                          .tensor = static_cast<int>(plan.tensors.size())});
  plan.tensors.push_back(std::move(spec));
}

Launch launchOver(int kernel, const SizeExpr &count,
                  const std::vector<int> &reads,
                  const std::vector<int> &writes) {
  Launch launch{.kernel = kernel,
                .blocks = ceilDiv(count, 32),
                .threads = 32,
                .reads = reads,
                .writes = writes};
  for (const auto *buffers : {&reads, &writes})
    for (const int buffer : *buffers)
      launch.arguments.emplace_back(View{buffer});
  launch.arguments.emplace_back(count);
  return launch;
}

Kernel loopKernel(const std::string &name, const std::string &parameters,
                  const std::string &body) {
  return {name, concatText("#include \"common/status.cuh\"\n"
                           "extern \"C\" __global__ void ",
                           name, "(", parameters,
                           ") {\n  for (long long i = blockIdx.x * 32 + "
                           "threadIdx.x; i < n; i += gridDim.x * 32) {\n    ",
                           body, "\n  }\n}\n")};
}

PlanData squarePlan() {
  using namespace square;
  PlanData plan{.name = "square",
                .target = "sm_80",
                .symbols = {"T"},
                .checks = {"ids: expected 0 or more"}};
  const Dim tokens = Dim::symbol(0), width = Dim::constant(kWidth);
  addTensor(plan, {"x", Role::Input, DType::F32, {tokens, width}});
  addTensor(plan, {"w", Role::Input, DType::F32, {width}});
  addTensor(plan, {"ids", Role::Input, DType::I32, {tokens}});
  addTensor(plan, {"y", Role::Result, DType::F32, {tokens, width}});
  addTensor(plan, {"grad.y", Role::Cotangent, DType::F32, {tokens, width}});
  addTensor(plan, {"grad.x", Role::Gradient, DType::F32, {tokens, width}});
  addTensor(plan, {"grad.w", Role::Gradient, DType::F32, {width}});
  const SizeExpr rows = SizeExpr::symbol(0), count = rows * kWidth;
  for (const Storage storage :
       {Storage::Saved, Storage::Workspace, Storage::Workspace})
    plan.buffers.push_back({storage, count * 4});

  plan.kernels = {
      loopKernel("scale",
                 "float *x, float *w, int *ids, float *h, float *copy, "
                 "long long n, gf::Status status",
                 "if (ids[i / 4] < 0) status.report(0, ids[i / 4]);\n"
                 "    copy[i] = h[i] = x[i] * w[i % 4];"),
      loopKernel("multiply",
                 "float *a, float *b, float *out, long long n, "
                 "long long factor, long long mask",
                 "out[i] = factor * a[i] * b[i & mask];"),
      loopKernel("column_dots",
                 "float *a, float *b, float *out, long long n, "
                 "long long rows, long long accumulate",
                 "float sum = accumulate ? out[i] : 0;\n"
                 "    for (int t = 0; t < rows; ++t) "
                 "sum += a[t * 4 + i] * b[t * 4 + i];\n    out[i] = sum;")};

  const auto with = [](Launch launch, const std::vector<Argument> &more,
                       std::vector<int> feeds = {}) {
    launch.arguments.insert(launch.arguments.end(), more.begin(), more.end());
    launch.feeds = std::move(feeds);
    return launch;
  };
  plan.forward = {{ForwardScratch},
                  {with(launchOver(0, count, {X, W, Ids}, {H, ForwardScratch}),
                        {StatusArgument{}}),
                   with(launchOver(1, count, {H, ForwardScratch}, {Y}),
                        {SizeExpr(1), SizeExpr(-1)})}};
  plan.backward = {{BackwardScratch},
                   {with(launchOver(1, count, {H, GradY}, {BackwardScratch}),
                         {SizeExpr(2), SizeExpr(-1)}, {GradX, GradW}),
                    with(launchOver(1, count, {BackwardScratch, W}, {GradX}),
                         {SizeExpr(1), SizeExpr(3)}, {GradX}),
                    with(launchOver(2, kWidth, {BackwardScratch, X}, {GradW}),
                         {rows, SizeExpr(0)}, {GradW})}};
  return plan;
}

PlanData identityPlan(DType type, const std::vector<int64_t> &shape) {
  PlanData plan{.name = "identity", .target = "sm_80"};
  std::vector<Dim> dims;
  dims.reserve(shape.size());
  for (const int64_t size : shape)
    dims.push_back(Dim::constant(size));
  addTensor(plan, {"in", Role::Input, type, dims});
  addTensor(plan, {"out", Role::Result, type, dims});
  plan.kernels = {loopKernel("identity", "char *in, char *out, long long n",
                             "if (((long long)in | (long long)out) % 16 == 0) "
                             "out[i] = in[i];")};
  plan.forward.commands = {launchOver(0, plan.buffers[0].bytes, {0}, {1})};
  return plan;
}

} // namespace gradfuse::test
