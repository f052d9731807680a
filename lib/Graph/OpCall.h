// One use of an op. Each generated function of gradfuse/Ops.h fills one in.
#pragma once

#include "gradfuse/Value.h"

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace gradfuse::detail {

struct OpCall {
  struct NamedOperand {
    std::string_view name;
    std::variant<Value, double> value;
    /// Whether it may be a number, which takes the type of the other such.
    bool isPeer = false;
  };
  /// A case of an enum attribute.
  struct Choice {
    std::string_view mnemonic, name;
  };
  /// A bool is a flag.
  using Attribute =
      std::variant<bool, int64_t, double, std::vector<int64_t>, Choice>;
  /// The op's rules decide what is not given.
  struct ResultType {
    std::optional<DType> elements = {};
    std::optional<Shape> shape = {};
  };

  /// Counts from the first an axis of the first operand that counts from the
  /// last. What is amiss is left for the op to report.
  int64_t countAxes(int64_t axis) const;
  std::vector<int64_t> countAxes(std::vector<int64_t> axes) const;

  /// Adds the op to its operands' graph, and gives a value for each result.
  std::vector<Value> add() const;

  std::string_view name; ///< With its dialect.
  Where where;
  std::vector<NamedOperand> operands = {};
  std::vector<std::pair<std::string_view, Attribute>> attributes = {};
  std::vector<ResultType> results = {};
};

} // namespace gradfuse::detail
