// From LLVM bitcode to functions in this process, through the JIT cache.
#pragma once

#include "gradfuse/Cpu.h"
#include "runtime/cpu/templates/Workers.h"

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace gradfuse::cpu {

/// A processor, as LLVM names it.
struct Processor {
  std::string triple, name;
  /// Of its vector registers: how many f32 each holds, and how many there are.
  int lanes = 4, registers = 16;
  bool multipliesBf16 = false;
};

/// Refuses `instructions` that this host lacks.
Result<Processor> describeHost(InstructionSet instructions);

/// Compiled modules. Their functions last as long as this does.
class NativeCode {
public:
  static Result<NativeCode> load(std::span<const std::string_view> bitcodes,
                                 const Processor &processor, Workers &workers);

  /// Sets `function`, to null if the module does not define it.
  template <typename Function>
  Result<void> find(size_t module, const std::string &name,
                    Function *&function) const {
    const Result<uintptr_t> address = findAddress(module, name);
    if (!address)
      return address.error();
    function = reinterpret_cast<Function *>(*address);
    return {};
  }

private:
  Result<uintptr_t> findAddress(size_t module, const std::string &name) const;

  std::shared_ptr<llvm::orc::LLJIT> jit;
  /// What the linker said went wrong.
  std::shared_ptr<std::string> complaints;
};

} // namespace gradfuse::cpu
