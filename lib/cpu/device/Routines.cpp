#include "lib/cpu/device/Routines.h"

#include "lib/cpu/Abi.h"
#include "lib/cpu/Ir.h"
#include "runtime/Errors.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/Module.h"

namespace gradfuse::cpu {
namespace {

using llvm::Value;
using Values = llvm::SmallVector<Value *, 32>;

constexpr std::array kOperandTypes = {DType::F32, DType::BF16, DType::F16};
/// The third operand of `llvm.prefetch`.
enum class CacheLevel : uint8_t { Second = 2, First = 3 };

/// The sums take three quarters of the registers.
int64_t getVectorsInPanel(const Processor &processor) {
  return processor.registers * 3 / 4 / kTileRows;
}

class Generator {
public:
  explicit Generator(const Processor &processor)
      : lanes(processor.lanes), vectors(getVectorsInPanel(processor)),
        floats(llvm::FixedVectorType::get(ir.getFloatTy(), lanes)) {}

  std::string generate();

private:
  /// `signature` has a 'p' for each pointer and an 'i' for each integer.
  Values define(const std::string &name, std::string_view signature);
  Value *number(int64_t value) { return ir.getInt64(value); }
  Value *at(Value *base, Value *row, Value *stride, Value *column) {
    return ir.CreateGEP(ir.getFloatTy(), base,
                        ir.CreateAdd(ir.CreateMul(row, stride), column));
  }
  Value *at(Value *base, int64_t offset) {
    return ir.CreateConstGEP1_64(ir.getFloatTy(), base, offset);
  }
  Value *loadPointer(Value *list, Value *place) {
    return ir.CreateLoad(ir.getPtrTy(),
                         ir.CreateGEP(ir.getPtrTy(), list, place));
  }
  void prefetch(Value *address, CacheLevel level) {
    ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                       {address, ir.getInt32(0),
                        ir.getInt32(static_cast<int>(level)), ir.getInt32(1)});
  }
  /// Calls `body` for each `count` columns, with a mask for the last few.
  void forColumns(Value *width, int64_t count,
                  llvm::function_ref<void(Value *first, Value *mask)> body);
  Value *loadBits(DType type, Value *row, Value *first, int64_t count,
                  Value *mask);
  Value *toFloats(Value *bits, DType type) {
    return type == DType::F32 ? ir.CreateBitCast(bits, floats)
                              : emitWiden(ir, bits, type);
  }
  Values transpose(Values rows);

  void defineCopy(DType type);
  void defineTranspose(DType type);
  void defineMultiply(int64_t rows);

  llvm::LLVMContext context;
  llvm::Module module{"routines", context};
  IrBuilder ir{context};
  const int64_t lanes, vectors;
  llvm::Type *floats;
};

Values Generator::define(const std::string &name, std::string_view signature) {
  llvm::SmallVector<llvm::Type *> types;
  for (const char kind : signature)
    types.push_back(kind == 'p' ? ir.getPtrTy()
                                : llvm::cast<llvm::Type>(ir.getInt64Ty()));
  auto *function = llvm::Function::Create(
      llvm::FunctionType::get(ir.getVoidTy(), types, false),
      llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  ir.SetInsertPoint(llvm::BasicBlock::Create(context, "", function));
  Values parameters;
  for (llvm::Argument &parameter : function->args()) {
    if (parameter.getType()->isPointerTy())
      parameter.addAttr(llvm::Attribute::NoAlias);
    parameters.push_back(&parameter);
  }
  return parameters;
}

void Generator::forColumns(Value *width, int64_t count,
                           llvm::function_ref<void(Value *, Value *)> body) {
  Value *whole = ir.CreateAnd(width, -count);
  emitLoop(ir, number(0), whole, count,
           [&](Value *first) { body(first, nullptr); });
  emitIf(ir, ir.CreateICmpSLT(whole, width), [&] {
    Value *places =
        ir.CreateStepVector(llvm::FixedVectorType::get(ir.getInt16Ty(), count));
    Value *left = ir.CreateTrunc(ir.CreateSub(width, whole), ir.getInt16Ty());
    body(whole, ir.CreateICmpSLT(places, ir.CreateVectorSplat(count, left)));
  });
}

Value *Generator::loadBits(DType type, Value *row, Value *first, int64_t count,
                           Value *mask) {
  llvm::Type *element = ir.getIntNTy(8 * byteWidth(type));
  llvm::Type *vector = llvm::FixedVectorType::get(element, count);
  Value *address = ir.CreateGEP(element, row, first);
  const llvm::Align align(byteWidth(type));
  if (!mask)
    return ir.CreateAlignedLoad(vector, address, align);
  return ir.CreateMaskedLoad(vector, address, align, mask,
                             llvm::Constant::getNullValue(vector));
}

void Generator::defineCopy(DType type) {
  const Values given = define(concatText("copy_", toString(type)), "piipi");
  emitLoop(ir, number(0), given[1], 1, [&](Value *row) {
    Value *from = loadPointer(given[0], row);
    forColumns(given[2], lanes, [&](Value *first, Value *mask) {
      ir.CreateStore(toFloats(loadBits(type, from, first, lanes, mask), type),
                     at(given[3], row, given[4], first));
    });
  });
  ir.CreateRetVoid();
}

/// Transposes a square by exchanging, for each bit, that bit of the row's
/// number with that of the lane's.
Values Generator::transpose(Values rows) {
  for (int bit = 1; bit < lanes; bit *= 2) {
    llvm::SmallVector<int> low, high;
    for (const int lane : llvm::seq<int>(lanes)) {
      low.push_back(lane & bit ? lanes + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (const int row : llvm::seq<int>(lanes)) {
      if (row & bit)
        continue;
      Value *first = rows[row], *second = rows[row + bit];
      rows[row] = ir.CreateShuffleVector(first, second, low);
      rows[row + bit] = ir.CreateShuffleVector(first, second, high);
    }
  }
  return rows;
}

void Generator::defineTranspose(DType type) {
  const Values given =
      define(concatText("transpose_", toString(type)), "piipi");
  // Two 16-bit elements move as one, and are parted afterwards.
  const int64_t inLane = 4 / byteWidth(type);
  llvm::Type *words = floats->getWithNewType(ir.getInt32Ty());
  const auto getPart = [&](Value *word, int64_t part) {
    if (inLane == 1)
      return word;
    const bool isHigh = (part == 1) == llvm::sys::IsLittleEndianHost;
    return ir.CreateTrunc(ir.CreateLShr(word, isHigh ? 16 : 0),
                          floats->getWithNewType(ir.getInt16Ty()));
  };
  emitLoop(ir, number(0), given[1], lanes, [&](Value *row) {
    forColumns(given[2], lanes * inLane, [&](Value *first, Value *mask) {
      Values square;
      for (const int64_t i : llvm::seq(lanes)) {
        Value *from = loadPointer(given[0], ir.CreateAdd(row, number(i)));
        square.push_back(ir.CreateBitCast(
            loadBits(type, from, first, lanes * inLane, mask), words));
      }
      Value *to = at(given[3], first, given[4], row);
      for (Value *column : transpose(square)) {
        for (const int64_t part : llvm::seq(inLane)) {
          ir.CreateStore(toFloats(getPart(column, part), type), to);
          to = ir.CreateGEP(ir.getFloatTy(), to, given[4]);
        }
      }
    });
  });
  ir.CreateRetVoid();
}

void Generator::defineMultiply(int64_t rows) {
  const Values given = define(concatText("multiply_", rows), "ppipipi");
  Value *a = given[0], *depth = given[2], *lines = given[5], *pace = given[6];
  const int64_t panelColumns = vectors * lanes;
  Values sums;
  for (int64_t i = 0; i < rows * vectors; ++i)
    sums.push_back(createLocal(ir, floats));
  Value *progress = createLocal(ir, ir.getInt64Ty());
  ir.CreateStore(number(0), progress);
  Value *stride = ir.CreateUDiv(pace, number(kStripColumns / panelColumns));

  emitLoop(
      ir, number(0), number(kStripColumns), panelColumns, [&](Value *column) {
        Value *b = at(given[1], column, number(kDepth), number(0));
        const auto step = [&](Value *k, int64_t ahead) {
          Value *rowOfB = at(at(b, k, number(panelColumns), number(0)),
                             ahead * panelColumns);
          Value *columnOfA = ir.CreateGEP(ir.getFloatTy(), a, k);
          Values right;
          for (const int64_t vector : llvm::seq(vectors))
            right.push_back(ir.CreateLoad(floats, at(rowOfB, vector * lanes)));
          for (const int64_t row : llvm::seq(rows)) {
            Value *left = ir.CreateVectorSplat(
                lanes,
                ir.CreateLoad(ir.getFloatTy(),
                              at(columnOfA, row * kPackedRowStride + ahead)));
            for (const int64_t vector : llvm::seq(vectors)) {
              Value *sum = sums[row * vectors + vector];
              ir.CreateStore(ir.CreateIntrinsic(llvm::Intrinsic::fmuladd,
                                                {floats},
                                                {left, right[vector],
                                                 ir.CreateLoad(floats, sum)}),
                             sum);
            }
          }
        };
        for (Value *sum : sums)
          ir.CreateStore(llvm::Constant::getNullValue(floats), sum);
        Value *whole = ir.CreateAnd(depth, -kStepsPerFetch);
        emitLoop(ir, number(0), whole, kStepsPerFetch, [&](Value *k) {
          Value *done = ir.CreateLoad(ir.getInt64Ty(), progress);
          prefetch(loadPointer(lines, ir.CreateLShr(done, kPaceBits)),
                   CacheLevel::Second);
          ir.CreateStore(ir.CreateAdd(done, stride), progress);
          for (const int64_t ahead : llvm::seq(kStepsPerFetch))
            step(k, ahead);
        });
        emitLoop(ir, whole, depth, 1, [&](Value *k) { step(k, 0); });

        const auto forSums =
            [&](llvm::function_ref<void(Value *, Value *)> body) {
              Value *first = ir.CreateGEP(ir.getFloatTy(), given[3], column);
              for (const int64_t i : llvm::seq(rows * vectors))
                body(sums[i], at(first, i / vectors * kStripColumns +
                                            i % vectors * lanes));
            };
        emitIf(ir, ir.CreateIsNotNull(given[4]), [&] {
          forSums([&](Value *sum, Value *kept) {
            ir.CreateStore(ir.CreateFAdd(ir.CreateLoad(floats, sum),
                                         ir.CreateLoad(floats, kept)),
                           sum);
          });
        });
        forSums([&](Value *sum, Value *kept) {
          ir.CreateStore(ir.CreateLoad(floats, sum), kept);
        });
      });
  ir.CreateRetVoid();
}

std::string Generator::generate() {
  for (const DType type : kOperandTypes) {
    defineCopy(type);
    defineTranspose(type);
  }
  for (int64_t rows = 1; rows <= kTileRows; ++rows)
    defineMultiply(rows);
  std::string bitcode;
  llvm::raw_string_ostream out(bitcode);
  llvm::WriteBitcodeToFile(module, out);
  return bitcode;
}

} // namespace

std::string generateRoutines(const Processor &processor) {
  return Generator(processor).generate();
}

Result<Routines> findRoutines(const NativeCode &code, size_t module,
                              const Processor &processor) {
  Routines routines{getVectorsInPanel(processor) * processor.lanes};
  for (const DType type : kOperandTypes) {
    const auto number = static_cast<size_t>(type);
    GRADFUSE_TRY(code.find(module, concatText("copy_", toString(type)),
                           routines.copy[number]));
    GRADFUSE_TRY(code.find(module, concatText("transpose_", toString(type)),
                           routines.transpose[number]));
  }
  for (int64_t rows = 1; rows <= kTileRows; ++rows)
    GRADFUSE_TRY(code.find(module, concatText("multiply_", rows),
                           routines.multiply[rows - 1]));
  return routines;
}

} // namespace gradfuse::cpu
