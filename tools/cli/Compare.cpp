#include "tools/cli/Compare.h"

#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <random>

using mlir::gf::HostTensor;
using mlir::gf::HostTensors;
using mlir::gf::Scalar;

namespace gradfuse::cli {
namespace {

/// How many times the interpreter's own errors are allowed.
constexpr Errors kSlack{3, 4};
/// The error of a small tensor whose terms cancel is much a matter of luck. So
/// before a miss counts, the interpreter's is sampled again on nearby inputs.
constexpr int kNearbySamples = 6;
constexpr double kNearness = 0.02;
/// An L2 limit past this proves nothing. It comes of terms that cancel, or of a
/// rounding that changes a choice.
constexpr double kLoosestLimit = 0.1;

/// For 16 bits, the most that one rounding can do, and four times that. The
/// others leave room for what the interpreter does not model: the order of a
/// sum, how tensor cores round it, and tf32.
Errors leastLimits(Precision precision) {
  switch (precision) {
  case Precision::F32:
    return {2e-5, 2e-4};
  case Precision::TensorCoreSum:
    return {2e-4, 1e-3};
  case Precision::F16:
    return {0x1p-11, 0x1p-9};
  case Precision::Tf32:
    return {1.5e-3, 8e-3};
  case Precision::BF16:
    return {0x1p-8, 0x1p-6};
  }
  llvm_unreachable("unknown precision");
}

bool isSame(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

/// What is known of one output's right value, and of the error it may have.
class Expectation {
public:
  Expectation(HostTensor exactValues, HostTensor roundedValues, Errors least)
      : exact(std::move(exactValues)), rounded(std::move(roundedValues)),
        least(least), allowed(least) {
    double squares = 0;
    size_t count = 0;
    if (isFloat(exact.dtype))
      for (Scalar element : exact.elements)
        if (std::isfinite(element.real)) {
          squares += element.real * element.real;
          ++count;
        }
    norm = std::max(std::sqrt(squares), 1e-30);
    rms = norm / std::sqrt(std::max<size_t>(count, 1));
    if (exact.shape.size() > 1 && exact.shape.back() > 1) {
      width = exact.shape.back();
      isZeroRow.assign(exact.elements.size() / width, true);
    }
    learn(exact, rounded);
  }

  /// Widens the limits by one sample of the interpreter's own error.
  void learn(const HostTensor &sampleExact, const HostTensor &sampleRounded) {
    if (!isFloat(exact.dtype))
      return;
    Errors own = measure(sampleRounded, sampleExact);
    allowed.l2 = std::max(allowed.l2, kSlack.l2 * own.l2);
    allowed.peak = std::max(allowed.peak, kSlack.peak * own.peak);
    for (size_t i = 0; width && i < exact.elements.size(); ++i)
      if (sampleExact.elements[i].real != 0 ||
          sampleRounded.elements[i].real != 0)
        isZeroRow[i / width] = false;
  }

  /// `poisoned` is the output for cotangents of NaN. A row that they reach is
  /// not masked, but zero because its terms cancel, as for a softmax of one
  /// element.
  void learnReach(const HostTensor &poisoned) {
    for (size_t i = 0; width && i < exact.elements.size(); ++i)
      if (std::isnan(poisoned.elements[i].real))
        isZeroRow[i / width] = false;
  }

  Verdict judge(const std::string &name, const HostTensor *found) const {
    Verdict verdict{name, plan::typeString(exact.dtype, exact.shape)};
    verdict.isEmpty = exact.elements.empty();
    if (!found)
      verdict.fault = "is missing";
    else if (found->dtype != exact.dtype || found->shape != exact.shape)
      verdict.fault = "is " + plan::typeString(found->dtype, found->shape);
    else if (!isFloat(exact.dtype))
      verdict.fault = findWrongInteger(*found);
    else
      judgeFloats(*found, verdict);
    return verdict;
  }

private:
  Errors measure(const HostTensor &found, const HostTensor &want) const {
    Errors errors;
    for (size_t i = 0; i < want.elements.size(); ++i) {
      double error = std::abs(found.elements[i].real - want.elements[i].real);
      if (!std::isfinite(error))
        continue;
      errors.l2 += error * error;
      errors.peak = std::max(
          errors.peak, error / std::max(rms, std::abs(exact.elements[i].real)));
    }
    errors.l2 = std::sqrt(errors.l2) / norm;
    return errors;
  }

  std::string findWrongInteger(const HostTensor &found) const {
    for (size_t i = 0; i < exact.elements.size(); ++i) {
      int64_t value = found.elements[i].integer;
      if (value != exact.elements[i].integer &&
          value != rounded.elements[i].integer)
        return concatText("element ", i, " is ", value, ", expected ",
                          rounded.elements[i].integer);
    }
    return {};
  }

  void judgeFloats(const HostTensor &found, Verdict &verdict) const {
    verdict.found = measure(found, exact);
    verdict.allowed = allowed;
    for (size_t i = 0; i < exact.elements.size(); ++i) {
      double value = found.elements[i].real, want = exact.elements[i].real;
      bool isMeasured = std::isfinite(value) && std::isfinite(want) &&
                        !(width && isZeroRow[i / width]);
      if (!isMeasured && !isSame(value, want) &&
          !isSame(value, rounded.elements[i].real)) {
        verdict.fault = llvm::formatv("element {0} is {1:e3}, expected {2:e3}",
                                      i, value, want);
        return;
      }
    }
    verdict.isAllNan =
        !verdict.isEmpty && llvm::all_of(found.elements, [](Scalar element) {
          return std::isnan(element.real);
        });
    if (verdict.found.l2 > allowed.l2 || verdict.found.peak > allowed.peak)
      verdict.fault = "past its limit";
    else if (verdict.isAllNan)
      verdict.doubt = "it is NaN throughout, on both sides";
    else if (allowed.l2 > kLoosestLimit &&
             std::min(verdict.found.l2, measure(found, rounded).l2) >
                 kSlack.l2 * least.l2)
      verdict.doubt = "rounding alone can change it this much";
  }

  HostTensor exact, rounded;
  Errors least, allowed;
  double norm = 0, rms = 0;
  size_t width = 0;
  /// Such a row is masked or unused, and must be exactly zero.
  std::vector<bool> isZeroRow;
};

/// Moves each float a little towards zero, which keeps it in any op's domain.
HostTensors perturb(HostTensors tensors, std::mt19937_64 &random) {
  std::uniform_real_distribution<double> factor(1 - kNearness, 1);
  for (auto &[name, tensor] : tensors) {
    if (!isFloat(tensor.dtype))
      continue;
    for (Scalar &element : tensor.elements)
      element.real *= factor(random);
    tensor = HostTensor::fromBytes(tensor.dtype, tensor.shape,
                                   tensor.toBytes().data());
  }
  return tensors;
}

HostTensors poisonCotangents(HostTensors tensors) {
  for (auto &[name, tensor] : tensors)
    if (name.starts_with("grad."))
      for (Scalar &element : tensor.elements)
        element.real = std::numeric_limits<double>::quiet_NaN();
  return tensors;
}

} // namespace

Result<std::vector<Verdict>> compare(const HostTensors &outputs,
                                     const HostTensors &inputs,
                                     const HostTensors &answers,
                                     const Interpret &interpret,
                                     const Precisions &precisions) {
  std::map<std::string, Expectation> expectations;
  std::vector<Verdict> verdicts;
  std::mt19937_64 random;
  for (int sample = 0; sample <= kNearbySamples; ++sample) {
    HostTensors sampled = sample ? perturb(inputs, random) : inputs;
    auto exact = sample ? interpret(sampled, /*f64=*/true) : answers;
    GRADFUSE_TRY(exact);
    auto rounded = interpret(sampled, /*f64=*/false);
    GRADFUSE_TRY(rounded);
    if (sample == 1) {
      auto poisoned = interpret(poisonCotangents(inputs), /*f64=*/true);
      GRADFUSE_TRY(poisoned);
      for (const auto &[name, values] : *poisoned)
        expectations.at(name).learnReach(values);
    }

    verdicts.clear();
    for (const auto &[name, values] : *exact) {
      auto [known, isNew] = expectations.try_emplace(
          name, values, rounded->at(name), leastLimits(precisions.at(name)));
      if (!isNew)
        known->second.learn(values, rounded->at(name));
      auto found = outputs.find(name);
      verdicts.push_back(known->second.judge(
          name, found == outputs.end() ? nullptr : &found->second));
    }
    if (llvm::all_of(verdicts, [](auto &each) { return each.fault.empty(); }))
      break;
  }
  return verdicts;
}

std::string formatVerdicts(const std::vector<Verdict> &verdicts) {
  size_t nameWidth = 6, typeWidth = 4;
  for (const Verdict &verdict : verdicts) {
    nameWidth = std::max(nameWidth, verdict.name.size());
    typeWidth = std::max(typeWidth, verdict.type.size());
  }
  std::string text;
  llvm::raw_string_ostream out(text);
  auto startRow = [&](llvm::StringRef name, llvm::StringRef type) {
    out << llvm::left_justify(name, nameWidth + 2)
        << llvm::left_justify(type, typeWidth);
  };
  startRow("tensor", "type");
  out << "  l2 error     limit  peak error     limit\n";
  for (const Verdict &verdict : verdicts) {
    startRow(verdict.name, verdict.type);
    out << llvm::format("%10.1e%10.1e%12.1e%10.1e  ", verdict.found.l2,
                        verdict.allowed.l2, verdict.found.peak,
                        verdict.allowed.peak)
        << (!verdict.fault.empty()   ? "MISS: " + verdict.fault
            : !verdict.doubt.empty() ? "not checked: " + verdict.doubt
                                     : "ok")
        << "\n";
  }
  return text;
}

} // namespace gradfuse::cli
