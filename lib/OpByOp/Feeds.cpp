#include "lib/OpByOp/Feeds.h"

#include "lib/Interpreter/Machine.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace gradfuse {

std::vector<int64_t> toIndex(int64_t position, ArrayRef<int64_t> shape) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

double readElement(const Tensor &tensor, int64_t position) {
  const gf::Scalar element =
      gf::HostTensor::fromBytes(tensor.type, {},
                                static_cast<const char *>(tensor.data) +
                                    position * byteWidth(tensor.type))
          .elements.front();
  return isFloat(tensor.type) ? element.real
                              : static_cast<double>(element.integer);
}

void Feed::forEachRun(function_ref<bool(int64_t, int64_t)> visit) const {
  if (!llvm::equal(begins, ends, std::less<>()))
    return;
  const int64_t length = shape.empty() ? 1 : ends.back() - begins.back();
  for (std::vector<int64_t> index = begins;;) {
    const auto first = static_cast<int64_t>(gf::flatten(shape, index));
    if (!visit(first, first + length))
      return;
    int64_t axis = std::ssize(shape) - 2;
    for (; axis >= 0 && ++index[axis] == ends[axis]; --axis)
      index[axis] = begins[axis];
    if (axis < 0)
      return;
  }
}

namespace {

/// The ops' indexing maps say most of it. The rest depends on data.
class FeedFinder {
public:
  FeedFinder(OpResult result, int64_t position, const BoundSizes &sizes,
             function_ref<const Tensor &(Value)> getIntegers)
      : op(result.getOwner()), position(position),
        index(toIndex(position, sizes.getShape(result))), sizes(sizes),
        getIntegers(getIntegers) {}

  std::vector<Feed> find() const {
    return TypeSwitch<Operation *, std::vector<Feed>>(op)
        .Case<gf::ReshapeOp, gf::SelectOp, gf::CumsumOp, gf::ScatterAlongOp,
              gf::SegmentSumOp, gf::MatmulOp>(
            [&](auto typed) { return find(typed); })
        .Default([&](Operation *) {
          std::vector<Feed> feeds;
          for (const unsigned operand : llvm::seq(op->getNumOperands()))
            feeds.push_back(follow(operand));
          return feeds;
        });
  }

private:
  Feed getWhole(unsigned operand) const {
    const std::vector<int64_t> shape = sizes.getShape(op->getOperand(operand));
    return {operand, shape, std::vector<int64_t>(shape.size()), shape};
  }

  /// What lies outside the operand leaves the box empty.
  static void narrow(Feed &feed, size_t axis, int64_t begin, int64_t end) {
    feed.begins[axis] = std::max<int64_t>(begin, 0);
    feed.ends[axis] = std::min(end, feed.shape[axis]);
  }
  static void pin(Feed &feed, size_t axis, int64_t at) {
    narrow(feed, axis, at, at + 1);
  }

  int64_t read(Value integers, int64_t at) const {
    return static_cast<int64_t>(readElement(getIntegers(integers), at));
  }

  /// The one element of an index or a mask that is read.
  int64_t readOperand(unsigned operand) const {
    const Feed feed = follow(operand);
    return read(op->getOperand(operand), gf::flatten(feed.shape, feed.begins));
  }

  Feed follow(unsigned operand) const {
    using Kind = gf::AxisMap::Kind;
    Feed feed = getWhole(operand);
    const gf::IndexingMap map = gf::getIndexingMap(op->getOpOperand(operand));
    for (auto [axis, entry] : llvm::enumerate(map)) {
      const int64_t start = sizes.evaluate(entry.start);
      if (entry.kind == Kind::Read) {
        pin(feed, axis, start + entry.step * index[entry.resultAxis]);
      } else if (entry.kind == Kind::Placed) {
        const int64_t offset = index[entry.resultAxis] - start;
        pin(feed, axis, offset % entry.step == 0 ? offset / entry.step : -1);
      } else if (entry.kind == Kind::Indexed) {
        pin(feed, axis, readOperand(op->getNumOperands() - 1));
      }
    }
    return feed;
  }

  std::vector<Feed> find(gf::ReshapeOp) const {
    Feed feed = getWhole(0);
    const std::vector<int64_t> same = toIndex(position, feed.shape);
    for (auto [axis, at] : llvm::enumerate(same))
      pin(feed, axis, at);
    return {feed};
  }

  std::vector<Feed> find(gf::SelectOp) const {
    return {follow(readOperand(0) ? 1 : 2)};
  }

  std::vector<Feed> find(gf::CumsumOp sum) const {
    Feed feed = follow(0);
    const size_t axis = sum.getAxis();
    if (sum.getReverse())
      feed.begins[axis] = index[axis];
    else
      feed.ends[axis] = index[axis] + 1;
    return {feed};
  }

  std::vector<Feed> find(gf::ScatterAlongOp scatter) const {
    std::vector<Feed> feeds;
    Feed term = follow(0);
    for (const int64_t column : llvm::seq(term.shape.back())) {
      pin(term, term.shape.size() - 1, column);
      if (read(scatter.getIndex(), gf::flatten(term.shape, term.begins)) ==
          index.back())
        feeds.push_back(term);
    }
    return feeds;
  }

  /// Some of a matrix's rows, by the offsets of `group`, and one column.
  Feed getGroup(unsigned operand, Value offsets, int64_t group,
                int64_t column) const {
    Feed feed = getWhole(operand);
    narrow(feed, 0, read(offsets, group), read(offsets, group + 1));
    pin(feed, 1, column);
    return feed;
  }

  std::vector<Feed> find(gf::SegmentSumOp sum) const {
    return {getGroup(0, sum.getOffsets(), index[0], index[1])};
  }

  std::vector<Feed> find(gf::MatmulOp gemm) const {
    const Value offsets = gemm.getOffsets();
    if (!offsets)
      return {follow(0), follow(1)};
    if (gemm.isRaggedK())
      return {getGroup(0, offsets, index[0], index[1]),
              getGroup(1, offsets, index[0], index[2])};
    Feed row = getWhole(0), column = getWhole(1);
    int64_t group = 0;
    while (group < column.shape[0] && read(offsets, group + 1) <= index[0])
      ++group;
    pin(row, 0, index[0]);
    pin(column, 0, group);
    pin(column, gemm.getTransposeRhs() ? 1 : 2, index[1]);
    return {row, column};
  }

  Operation *op;
  const int64_t position;
  const std::vector<int64_t> index;
  const BoundSizes &sizes;
  const function_ref<const Tensor &(Value)> getIntegers;
};

} // namespace

std::vector<Feed> findFeeds(OpResult result, int64_t position,
                            const BoundSizes &sizes,
                            function_ref<const Tensor &(Value)> getIntegers) {
  return FeedFinder(result, position, sizes, getIntegers).find();
}

} // namespace gradfuse
