// Orders basic blocks topologically with each loop kept together, by finding
// the strongly connected components and then those inside each of them.
#include "tools/sim/machine/Kernel.h"

#include <algorithm>
#include <ranges>

namespace gradfuse::sim {
namespace {

using Region = std::vector<unsigned>;

class LoopNest {
public:
  explicit LoopNest(std::vector<Instruction> &code) : code(code) {
    std::vector<unsigned> nodeOf(code.size());
    for (unsigned pc = 0; pc < code.size(); ++pc) {
      if (pc == 0 || code[pc].isJoin || leavesBlock(code[pc - 1]))
        nodes.push_back({.begin = pc});
      nodes.back().end = pc + 1;
      nodeOf[pc] = nodes.size() - 1;
    }
    for (Node &node : nodes) {
      const Instruction &last = code[node.end - 1];
      for (unsigned target : last.targets)
        node.successors.push_back(nodeOf[target]);
      if (!leavesBlock(last) || last.guard != kNoSlot)
        node.successors.push_back(nodeOf[node.end]);
    }
  }

  void annotate() { order({0}); }

private:
  struct Node {
    unsigned begin = 0, end = 0;
    Region successors;
    /// 0 while unvisited.
    unsigned number = 0;
  };
  static constexpr unsigned kDone = ~0U;

  static bool leavesBlock(const Instruction &instruction) {
    return instruction.flow == Flow::Branch || instruction.flow == Flow::Exit;
  }

  /// Tarjan's search. A component's first node is the one it was entered by.
  unsigned visit(unsigned index, std::vector<Region> &components) {
    if (nodes[index].number != 0)
      return nodes[index].number;
    std::size_t depth = stack.size();
    stack.push_back(index);
    unsigned lowest = nodes[index].number = stack.size();
    for (unsigned successor : nodes[index].successors)
      lowest = std::min(lowest, visit(successor, components));
    if (lowest != nodes[index].number)
      return lowest;
    components.emplace_back(stack.begin() + depth, stack.end());
    stack.resize(depth);
    for (unsigned member : components.back())
      nodes[member].number = kDone;
    return kDone;
  }

  /// Ranks the unvisited nodes that `roots` reach. Returns whether a main loop
  /// is among them.
  bool order(const Region &roots) {
    std::vector<Region> components;
    for (unsigned root : roots)
      visit(root, components);
    bool hasMainLoop = false;
    for (Region &component : std::views::reverse(components)) {
      const Node &head = nodes[component.front()];
      for (unsigned pc = head.begin; pc < head.end; ++pc)
        code[pc].rank = nextRank++;
      if (component.size() == 1 &&
          !std::ranges::count(head.successors, component.front()))
        continue;
      for (std::size_t i = 1; i < component.size(); ++i)
        nodes[component[i]].number = 0;
      if (order(head.successors) || markIfMainLoop(component))
        hasMainLoop = true;
    }
    return hasMainLoop;
  }

  bool markIfMainLoop(const Region &loop) {
    bool hasTensor = false;
    for (unsigned index : loop)
      for (unsigned pc = nodes[index].begin; pc < nodes[index].end; ++pc)
        hasTensor |= code[pc].isTensor;
    for (unsigned index : loop)
      for (unsigned pc = nodes[index].begin; pc < nodes[index].end; ++pc)
        code[pc].inMainLoop = hasTensor;
    return hasTensor;
  }

  std::vector<Instruction> &code;
  std::vector<Node> nodes;
  Region stack;
  unsigned nextRank = 0;
};

} // namespace

void analyzeControlFlow(std::vector<Instruction> &code) {
  for (const Instruction &instruction : code)
    for (unsigned target : instruction.targets)
      code[target].isJoin = true;
  LoopNest(code).annotate();
}

} // namespace gradfuse::sim
