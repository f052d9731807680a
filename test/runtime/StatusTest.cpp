// How a caller hears of bad values in device data.
#include "runtime/core/Access.h"
#include "runtime/core/Executor.h"
#include "test/runtime/OnSimulator.h"

namespace gradfuse::test {
namespace {

using BadData = OnSimulator;

SquareStep stepWithId(const Device &device, int32_t id) {
  SquareStep step(device, 3);
  step.ids = upload(device, DType::I32, {3}, std::vector{0, id, 2});
  return step;
}

Result<Saved> forward(const Executable &layer, const SquareStep &step,
                      Stream stream = nullptr) {
  return layer.forward(step.inputs(), step.results(), stream);
}

/// The simulator runs work at once. To play a kernel that is still running, a
/// test writes its words to the call's record one by one.
runtime::StatusPool::Slot &slotOf(const Call &call) {
  return *detail::Access::state(call)->status;
}

TEST_F(BadData, IsReportedByTheCheckOfTheCallThatMetIt) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep bad = stepWithId(device, -77), good(device, 3);
  {
    const auto passed = forward(layer, good);
    const auto failed = forward(layer, bad);
    EXPECT_OK(passed->check());
    for (int check = 0; check < 2; ++check)
      EXPECT_ERROR(failed->check(), InvalidData,
                   "ids: expected 0 or more, found -77");
  }
  EXPECT_OK(good.run(layer));
}

TEST_F(BadData, RefusesTheNextCallOnceWithNoCopyAndNoWait) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep bad = stepWithId(device, -77), good(device, 3);
  takeLaunches();
  ASSERT_OK(forward(layer, bad));
  EXPECT_ERROR(
      forward(layer, good), InvalidData,
      "an earlier call to @square: ids: expected 0 or more, found -77");
  EXPECT_EQ(totals().synchronizations, 0U);
  EXPECT_EQ(takeLaunches(), (std::vector<std::string>{"scale", "multiply"}));
  ASSERT_OK(good.run(layer));
  good.expectOutputs();
}

TEST_F(BadData, IsHeardByAnyLaterCallOnItsDeviceAndStillByItsCheck) {
  const Device device = *open(), another = *open();
  const Executable layer = load(device, squarePlan()),
                   second = load(device, squarePlan());
  const SquareStep bad = stepWithId(device, -9), good(device, 3);
  std::optional<Saved> saved;
  const std::function<Result<void>()> laterCalls[] = {
      [&] { return device.poll(); }, [&] { return device.synchronize(); },
      [&] { return device.copy(bad.y, *hostTensor(DType::F32, bad.y.shape)); },
      [&] { return good.run(second); },
      [&]() -> Result<void> {
        GRADFUSE_TRY(layer.backward(*saved, bad.cotangents(), bad.gradients()));
        return {};
      }};
  for (const auto &laterCall : laterCalls) {
    saved = *forward(layer, bad);
    EXPECT_OK(another.poll());
    EXPECT_ERROR(laterCall(), InvalidData, "earlier call", "-9");
    EXPECT_OK(laterCall());
    EXPECT_ERROR(saved->check(), InvalidData, "-9");
  }
}

TEST_F(BadData, OutlivesItsExecutable) {
  const Device device = *open();
  ASSERT_OK(forward(load(device, squarePlan()), stepWithId(device, -2)));
  EXPECT_ERROR(device.poll(), InvalidData, "@square", "-2");
  EXPECT_OK(device.poll());
}

TEST_F(BadData, IsHeardOnlyOnceAllOfItsRecordHasArrived) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 3);
  for (const int64_t value : {int64_t{0}, int64_t{-1}, INT64_MIN}) {
    const auto saved = forward(layer, step);
    runtime::StatusRecord &record = *slotOf(*saved).record;
    record.call = slotOf(*saved).status.call;
    EXPECT_OK(device.poll());
    record.check = 0;
    EXPECT_OK(device.poll());
    record.value = value;
    EXPECT_ERROR(device.poll(), InvalidData, concatText("found ", value));
  }
}

TEST_F(BadData, OfSeveralCallsGivesOneRefusalThatNamesTheEarliest) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan()),
                   second = load(device, squarePlan());
  const SquareStep step(device, 3);
  const Saved calls[] = {*forward(second, step), *forward(layer, step),
                         *forward(second, step)};
  int64_t value = 0;
  for (const Saved &call : calls)
    *slotOf(call).record = {slotOf(call).status.call, 0, --value};
  EXPECT_ERROR(device.poll(), InvalidData, "found -1");
  EXPECT_OK(device.poll());
  EXPECT_ERROR(calls[2].check(), InvalidData, "found -3");
}

TEST_F(BadData, OfADroppedCallIsNotBlamedOnTheNextUserOfItsRecord) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 3);
  const runtime::StatusPool::Slot dropped = slotOf(*forward(layer, step));
  const auto next = forward(layer, step);
  ASSERT_EQ(slotOf(*next).record, dropped.record);
  *dropped.record = {dropped.status.call, 0, -6};
  EXPECT_OK(next->check());
  EXPECT_ERROR(device.poll(), InvalidData, "found -6");
}

TEST_F(BadData, OfEachReplayIsHeardAfterThousandsOfCaptures) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep bad = stepWithId(device, -4), empty(device, 0);
  TestStream first, later;
  ASSERT_OK(layer.prepare(bad.inputs()));
  first.capture([&] { EXPECT_OK(forward(layer, bad, first)); });
  takeLaunches();
  for (int capture = 0; capture < 4200; ++capture)
    later.capture([&] { ASSERT_OK(forward(layer, empty, later)); });
  EXPECT_EQ(totals().allocations, 0U);
  for (int replay = 0; replay < 2; ++replay) {
    EXPECT_OK(device.poll());
    first.replay();
    EXPECT_ERROR(device.poll(), InvalidData, "found -4");
  }
  EXPECT_OK(device.synchronize(first));
}

TEST_F(BadData, OfGraphsThatShareARecordIsHeardInAnyOrder) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep steps[] = {stepWithId(device, -1), stepWithId(device, -2)};
  TestStream streams[2];
  for (const int i : {0, 1}) {
    ASSERT_OK(layer.prepare(steps[i].inputs()));
    streams[i].capture(
        [&] { EXPECT_OK(forward(layer, steps[i], streams[i])); });
  }
  for (const int i : {1, 0, 0, 1, 1, 0}) {
    streams[i].replay();
    EXPECT_ERROR(device.poll(), InvalidData, concatText("found ", -1 - i));
    EXPECT_OK(device.poll());
  }
  for (const TestStream &stream : streams)
    EXPECT_OK(device.synchronize(stream));
}

TEST_F(BadData, HasARecordForEachOfThousandsOfLiveCallsInACapture) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep empty(device, 0), bad = stepWithId(device, -5);
  std::vector<Saved> live;
  live.push_back(*forward(layer, bad));
  EXPECT_ERROR(device.poll(), InvalidData, "-5");
  TestStream stream;
  stream.capture([&] {
    while (live.size() < 4100)
      live.push_back(*forward(layer, empty, stream));
  });
  EXPECT_ERROR(bad.run(layer), InvalidData, "-5");
  EXPECT_ERROR(live.front().check(), InvalidData, "-5");
  EXPECT_OK(live.back().check());
}

} // namespace
} // namespace gradfuse::test
