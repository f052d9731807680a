#include "test/scalar/Cases.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace gradfuse::test {
namespace {

using In = const Operands &;
using Types = std::vector<std::string>;
__extension__ using Unsigned = unsigned __int128;

const Types kIntegerTypes = {"i1", "i32", "i64", "index"};

Integer orOne(Integer divisor) { return divisor == 0 ? 1 : divisor; }

Integer divideDown(Integer a, Integer b) { return (a - (a % b + b) % b) / b; }

Integer saturate(double x, Integer least, Integer greatest) {
  if (std::isnan(x))
    return 0;
  return std::clamp(static_cast<Integer>(std::clamp(x, -1e30, 1e30)), least,
                    greatest);
}

Integer raise(Integer base, Integer exponent) {
  if (exponent < 0)
    return base == 1 || base == -1 ? raise(base, -exponent) : 0;
  if (exponent == 0)
    return 1;
  const auto half = static_cast<uint64_t>(raise(base, exponent / 2));
  return half * half * static_cast<uint64_t>(exponent % 2 ? base : 1);
}

/// Unlike fmax, it ranks 0 above -0.
double larger(double x, double y) {
  return x == y ? (std::signbit(x) ? y : x) : std::fmax(x, y);
}
double maximum(double x, double y) {
  return std::isunordered(x, y) ? NAN : larger(x, y);
}
double minimum(double x, double y) { return -maximum(-x, -y); }

void addFunctions(std::vector<Case> &cases) {
  using Unary = std::pair<const char *, double (*)(double)>;
  using Binary = std::pair<const char *, double (*)(double, double)>;
  const auto add = [&](const char *name, size_t arity, double units,
                       std::function<double(In)> real) {
    cases.push_back(
        {name, Types(arity, "f32"), "f32", std::move(real), {}, units});
  };
  // clang-format off
  for (const Unary &each : std::initializer_list<Unary>{
      {"math.exp", std::exp}, {"math.exp2", std::exp2}, {"math.expm1", std::expm1},
      {"math.log", std::log}, {"math.log2", std::log2}, {"math.log10", std::log10},
      {"math.log1p", std::log1p}, {"math.cbrt", std::cbrt},
      {"math.sin", std::sin}, {"math.cos", std::cos}, {"math.tan", std::tan},
      {"math.asin", std::asin}, {"math.acos", std::acos}, {"math.atan", std::atan},
      {"math.sinh", std::sinh}, {"math.cosh", std::cosh}, {"math.tanh", std::tanh},
      {"math.asinh", std::asinh}, {"math.acosh", std::acosh}, {"math.atanh", std::atanh},
      {"math.erf", std::erf}, {"math.erfc", std::erfc},
      {"math.rsqrt", [](double x) { return 1 / std::sqrt(x); }}})
    add(each.first, 1, 4, [each](In in) { return each.second(in.x); });
  for (const Unary &each : std::initializer_list<Unary>{
      {"math.sqrt", std::sqrt}, {"math.absf", std::fabs}, {"math.floor", std::floor},
      {"math.ceil", std::ceil}, {"math.trunc", std::trunc}, {"math.round", std::round},
      {"math.roundeven", std::rint}, {"arith.negf", [](double x) { return -x; }}})
    add(each.first, 1, 0, [each](In in) { return each.second(in.x); });
  for (const Binary &each : std::initializer_list<Binary>{
      {"arith.addf", [](double x, double y) { return x + y; }},
      {"arith.subf", [](double x, double y) { return x - y; }},
      {"arith.mulf", [](double x, double y) { return x * y; }},
      {"arith.remf", std::fmod}, {"math.copysign", std::copysign},
      {"arith.maximumf", maximum}, {"arith.minimumf", minimum}, {"arith.maxnumf", larger},
      {"arith.minnumf", [](double x, double y) { return -larger(-x, -y); }}})
    add(each.first, 2, 0, [each](In in) { return each.second(in.x, in.y); });
  add("arith.divf", 2, 1, [](In in) { return in.x / in.y; });
  add("math.atan2", 2, 4, [](In in) { return std::atan2(in.x, in.y); });
  add("math.powf", 2, 4, [](In in) { return std::pow(in.x, in.y); });
  add("math.fma", 3, 0, [](In in) { return std::fmaf(in.x, in.y, in.z); });
  add("math.clampf", 3, 0, [](In in) { return maximum(minimum(in.x, in.z), in.y); });
  // clang-format on
  for (const int result : {0, 1}) {
    add("math.sincos", 1, 4,
        [=](In in) { return result ? std::cos(in.x) : std::sin(in.x); });
    cases.back().numResults = 2;
    cases.back().checkedResult = result;
  }
}

void addFloatTests(std::vector<Case> &cases) {
  const auto add = [&](const char *name, size_t arity,
                       std::function<Integer(In)> test) {
    cases.push_back({name, Types(arity, "f32"), "i1", {}, std::move(test)});
  };
  add("math.isnan", 1, [](In in) { return std::isnan(in.x); });
  add("math.isinf", 1, [](In in) { return std::isinf(in.x); });
  add("math.isfinite", 1, [](In in) { return std::isfinite(in.x); });
  add("math.isnormal", 1,
      [](In in) { return std::isnormal(static_cast<float>(in.x)); });
  // In the order of the predicates: the relations for which each holds, where
  // `?` is unordered.
  int predicate = 0;
  for (const std::string relations :
       {"", "=", ">", ">=", "<", "<=", "<>", "<=>", "?=", "?>", "?>=", "?<",
        "?<=", "?<>", "?", "?<=>"}) {
    add("arith.cmpf", 2, [=](In in) {
      const char found = in.x < in.y    ? '<'
                         : in.x > in.y  ? '>'
                         : in.x == in.y ? '='
                                        : '?';
      return relations.find(found) != std::string::npos;
    });
    cases.back().predicate = predicate++;
  }
}

void addIntegerOps(std::vector<Case> &cases, const std::string &type) {
  const auto add = [&](const char *name, size_t arity,
                       std::function<Integer(In)> answer) {
    cases.push_back({name, Types(arity, type), type, {}, std::move(answer)});
  };
  // clang-format off
  add("arith.addi", 2, [](In in) { return in.a + in.b; });
  add("arith.subi", 2, [](In in) { return in.a - in.b; });
  add("arith.muli", 2, [](In in) { return in.a * in.b; });
  add("arith.divsi", 2, [](In in) { return in.a / orOne(in.b); });
  add("arith.divui", 2, [](In in) { return in.ua / orOne(in.ub); });
  add("arith.remsi", 2, [](In in) { return in.a % orOne(in.b); });
  add("arith.remui", 2, [](In in) { return in.ua % orOne(in.ub); });
  add("arith.floordivsi", 2, [](In in) { return divideDown(in.a, orOne(in.b)); });
  add("arith.ceildivsi", 2, [](In in) { return -divideDown(-in.a, orOne(in.b)); });
  add("arith.ceildivui", 2, [](In in) { return -divideDown(-in.ua, orOne(in.ub)); });
  add("arith.maxsi", 2, [](In in) { return std::max(in.a, in.b); });
  add("arith.minsi", 2, [](In in) { return std::min(in.a, in.b); });
  add("arith.maxui", 2, [](In in) { return std::max(in.ua, in.ub); });
  add("arith.minui", 2, [](In in) { return std::min(in.ua, in.ub); });
  add("arith.andi", 2, [](In in) { return in.a & in.b; });
  add("arith.ori", 2, [](In in) { return in.a | in.b; });
  add("arith.xori", 2, [](In in) { return in.a ^ in.b; });
  add("arith.shli", 2, [](In in) { return in.ua << std::min<Integer>(in.ub, 64); });
  add("arith.shrsi", 2, [](In in) { return in.a >> std::min<Integer>(in.ub, 64); });
  add("arith.shrui", 2, [](In in) { return in.ua >> std::min<Integer>(in.ub, 64); });
  add("math.absi", 1, [](In in) { return in.a < 0 ? -in.a : in.a; });
  add("math.ipowi", 2, [](In in) { return raise(in.a, in.b); });
  add("math.ctpop", 1, [](In in) { return std::popcount<uint64_t>(in.ua); });
  add("math.ctlz", 1, [](In in) { return in.width - std::bit_width<uint64_t>(in.ua); });
  add("math.cttz", 1, [](In in) { return std::min(in.width, std::countr_zero<uint64_t>(in.ua)); });
  // clang-format on
  for (const int result : {0, 1}) {
    add("arith.mulsi_extended", 2,
        [=](In in) { return in.a * in.b >> result * in.width; });
    add("arith.mului_extended", 2, [=](In in) {
      return static_cast<Unsigned>(in.ua) * in.ub >> result * in.width;
    });
    for (Case &each : std::span(cases).last(2)) {
      each.numResults = 2;
      each.checkedResult = result;
    }
  }
  int predicate = 0;
  for (const std::string relations :
       {"=", "<>", "<", "<=", ">", ">=", "u<", "u<=", "u>", "u>="}) {
    add("arith.cmpi", 2, [=](In in) {
      const Integer gap = relations[0] == 'u' ? in.ua - in.ub : in.a - in.b;
      const char found = gap < 0 ? '<' : gap > 0 ? '>' : '=';
      return relations.find(found) != std::string::npos;
    });
    cases.back().resultType = "i1";
    cases.back().predicate = predicate++;
  }
  add("arith.select", 3, [](In in) { return in.a ? in.b : in.c; });
  cases.back().operandTypes[0] = "i1";
}

void addCasts(std::vector<Case> &cases, const std::string &type) {
  const auto add = [&](const char *name, const std::string &from,
                       const std::string &to,
                       std::function<Integer(In)> answer) {
    cases.push_back({name, {from}, to, {}, std::move(answer)});
  };
  const auto asSigned = [](In in) { return in.a; };
  const auto asUnsigned = [](In in) { return in.ua; };
  add("arith.index_cast", type, "index", asSigned);
  add("arith.index_cast", "index", type, asSigned);
  add("arith.index_castui", type, "index", asUnsigned);
  add("arith.index_castui", "index", type, asUnsigned);
  for (const std::string wider : {"i32", "i64"}) {
    if (getWidth(wider) <= getWidth(type))
      continue;
    add("arith.extsi", type, wider, asSigned);
    add("arith.extui", type, wider, asUnsigned);
    add("arith.trunci", wider, type, asSigned);
  }
  const Integer half = Integer{1} << (getWidth(type) - 1);
  add("arith.fptosi", "f32", type,
      [=](In in) { return saturate(in.x, -half, half - 1); });
  add("arith.fptoui", "f32", type,
      [=](In in) { return saturate(in.x, 0, 2 * half - 1); });
  // clang-format off
  cases.push_back({"arith.sitofp", {type}, "f32", [](In in) { return static_cast<float>(in.a); }});
  cases.push_back({"arith.uitofp", {type}, "f32", [](In in) { return static_cast<float>(in.ua); }});
  // clang-format on
  cases.push_back(
      {"math.fpowi",
       {"f32", type},
       "f32",
       [](In in) { return std::pow(in.x, static_cast<long double>(in.b)); },
       {},
       4});
}

} // namespace

int getWidth(const std::string &type) {
  return type == "index" ? 64 : std::stoi(type.substr(1));
}

std::string Case::print() const {
  std::string operands, types;
  for (size_t i = 0; i < operandTypes.size(); ++i) {
    operands += (i ? ", %" : "%") + std::to_string(i);
    types += (i ? ", " : "") + operandTypes[i];
  }
  return '"' + name + "\"(" + operands + ")" +
         (predicate < 0
              ? ""
              : " <{predicate = " + std::to_string(predicate) + "}>") +
         " : (" + types + ") -> (" + resultType +
         (numResults == 2 ? ", " + resultType : "") + ")";
}

std::vector<Case> listCases() {
  std::vector<Case> cases;
  addFunctions(cases);
  addFloatTests(cases);
  for (const std::string &type : kIntegerTypes) {
    addIntegerOps(cases, type);
    if (type != "index")
      addCasts(cases, type);
  }
  // clang-format off
  cases.push_back({"arith.select", {"i1", "f32", "f32"}, "f32", [](In in) { return in.a ? in.y : in.z; }});
  cases.push_back({"arith.bitcast", {"i32"}, "f32",
                   [](In in) { return std::bit_cast<float>(static_cast<int32_t>(in.a)); }});
  cases.push_back({"arith.bitcast", {"f32"}, "i32", {},
                   [](In in) { return std::bit_cast<int32_t>(static_cast<float>(in.x)); }});
  // clang-format on
  return cases;
}

} // namespace gradfuse::test
