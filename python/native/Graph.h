// Builds a program one op at a time. No MLIR in this header, and no Python.
#pragma once

#include "gradfuse/Result.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace gradfuse::python {

/// A sum of terms, of which each is a factor and the symbols that it
/// multiplies.
using Polynomial = std::vector<std::pair<int64_t, std::vector<std::string>>>;
/// Nothing stands for a plain `?`.
using Shape = std::vector<std::optional<Polynomial>>;
/// A value's number in its graph, its element type as in the IR, and its shape.
using Node = std::tuple<size_t, std::string, Shape>;
/// A result's type as in the IR, or only its element type, or nothing. The op's
/// rules decide the rest.
using ResultSpec = std::optional<std::string>;
/// A file and a line.
using Origin = std::pair<std::string, unsigned>;

class Graph {
public:
  Graph(const std::string &name, const Origin &origin);
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;
  ~Graph();

  Result<Node> addArgument(const std::string &name, const std::string &type);
  /// Attributes are spelled as in the IR. A refused op leaves no trace.
  Result<std::vector<Node>>
  addOp(const std::string &name, const std::vector<size_t> &operands,
        const std::map<std::string, std::string> &attributes,
        const std::vector<ResultSpec> &results, const Origin &origin);
  /// As `FunctionBuilder::addRule`.
  std::vector<Node> addRule(const std::vector<size_t> &inputs,
                            const std::vector<size_t> &gradients,
                            const std::vector<size_t> &outputs,
                            const std::vector<size_t> &cotangents,
                            const Origin &origin);
  /// The function's text, with each op's origin.
  std::string finish(const std::vector<size_t> &results);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

/// A result's name, and the positions of the arguments that its cotangent
/// reaches.
using ResultInfo = std::pair<std::string, std::vector<unsigned>>;
/// The names of a function's arguments, and its results.
using EntryInfo = std::pair<std::vector<std::string>, std::vector<ResultInfo>>;
Result<EntryInfo> describeEntry(const std::string &source,
                                const std::string &name,
                                const std::string &entry);

} // namespace gradfuse::python
