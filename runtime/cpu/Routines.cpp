#include "runtime/cpu/Routines.h"

#include "runtime/core/Errors.h"
#include "runtime/cpu/Abi.h"
#include "runtime/cpu/Ir.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"

namespace gradfuse::cpu {
namespace {

using llvm::Value;
using Values = llvm::SmallVector<Value *, 32>;

constexpr std::array kOperandTypes = {DType::F32, DType::BF16, DType::F16};
/// The locality that has `llvm.prefetch` fill the second level of cache.
constexpr int kSecondLevel = 2;

/// The patch of a matrix that goes into one packed word.
struct Packing {
  DType type;
  int64_t rows = 1, columns = 1;

  bool isPair() const { return rows * columns == 2; }
  std::string name(const char *verb) const {
    return concatText(verb, "_", toString(type), "_", rows, "x", columns);
  }
};

Packing getPacking(const Processor &processor, DType type, bool kContiguous) {
  if (type != DType::BF16 || !processor.multipliesBf16)
    return {type};
  return kContiguous ? Packing{type, 1, 2} : Packing{type, 2, 1};
}

/// Which of `Method`'s three multiplications a routine is.
enum class RightOperand : uint8_t { Panels, Strip, Narrow };

std::string nameMultiply(int64_t rows, bool takesPairs, RightOperand form) {
  return concatText("multiply_", static_cast<int>(form),
                    takesPairs ? "_pairs_" : "_", rows);
}

/// The accumulators take three quarters of the registers.
int64_t getVectorsInPanel(const Processor &processor) {
  return processor.registers * 3 / 4 / kTileRows;
}

class Generator {
public:
  explicit Generator(const Processor &processor)
      : processor(processor), lanes(processor.lanes),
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
  void prefetch(Value *address) {
    ir.CreateIntrinsic(
        llvm::Intrinsic::prefetch, {ir.getPtrTy()},
        {address, ir.getInt32(0), ir.getInt32(kSecondLevel), ir.getInt32(1)});
  }
  /// Calls `body` for each `count` columns, with a mask for the last few.
  void forColumns(Value *width, int64_t count,
                  llvm::function_ref<void(Value *first, Value *mask)> body);
  Value *divide(Value *value, int64_t by) {
    return ir.CreateExactUDiv(value, number(by));
  }
  /// `count` columns of the rows that one word spans, interleaved.
  Value *loadBits(Packing packing, Value *rows, Value *row, Value *first,
                  int64_t count, Value *mask);
  Value *toWords(Value *bits, Packing packing) {
    return packing.type == DType::F32 || packing.isPair()
               ? ir.CreateBitCast(bits, floats)
               : emitWiden(ir, bits, packing.type);
  }
  Value *multiplyAdd(Value *left, Value *right, Value *sum, bool takesPairs);
  Values transpose(Values rows);

  void defineCopy(Packing packing);
  void defineTranspose(Packing packing);
  void defineMultiply(int64_t rows, bool takesPairs, RightOperand form);

  llvm::LLVMContext context;
  llvm::Module module{"routines", context};
  IrBuilder ir{context};
  const Processor &processor;
  const int64_t lanes;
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

Value *Generator::loadBits(Packing packing, Value *rows, Value *row,
                           Value *first, int64_t count, Value *mask) {
  llvm::Type *element = ir.getIntNTy(8 * byteWidth(packing.type));
  llvm::Type *vector = llvm::FixedVectorType::get(element, count);
  const llvm::Align align(byteWidth(packing.type));
  const auto load = [&](Value *place) -> Value * {
    Value *address = ir.CreateGEP(element, loadPointer(rows, place), first);
    if (!mask)
      return ir.CreateAlignedLoad(vector, address, align);
    return ir.CreateMaskedLoad(vector, address, align, mask,
                               llvm::Constant::getNullValue(vector));
  };
  Value *bits = load(row);
  if (packing.rows == 1)
    return bits;
  return ir.CreateShuffleVector(bits, load(ir.CreateAdd(row, number(1))),
                                llvm::createInterleaveMask(count, 2));
}

void Generator::defineCopy(Packing packing) {
  const Values given = define(packing.name("copy"), "piipi");
  const int64_t count = lanes * packing.columns;
  emitLoop(ir, number(0), given[1], packing.rows, [&](Value *row) {
    forColumns(given[2], count, [&](Value *first, Value *mask) {
      Value *bits = loadBits(packing, given[0], row, first, count, mask);
      ir.CreateStore(toWords(bits, packing),
                     at(given[3], divide(row, packing.rows), given[4],
                        divide(first, packing.columns)));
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

void Generator::defineTranspose(Packing packing) {
  const Values given = define(packing.name("transpose"), "piipi");
  // Two 16-bit elements move as one, and are parted afterwards if need be.
  const int64_t columnsInLane = 4 / byteWidth(packing.type) / packing.rows;
  const int64_t count = lanes * columnsInLane;
  const int64_t wordsInLane = columnsInLane / packing.columns;
  llvm::Type *integers = floats->getWithNewType(ir.getInt32Ty());
  const auto getPart = [&](Value *lane, int64_t part) {
    if (wordsInLane == 1)
      return lane;
    const bool isHigh = (part == 1) == llvm::sys::IsLittleEndianHost;
    return ir.CreateTrunc(ir.CreateLShr(lane, isHigh ? 16 : 0),
                          floats->getWithNewType(ir.getInt16Ty()));
  };
  emitLoop(ir, number(0), given[1], lanes * packing.rows, [&](Value *top) {
    forColumns(given[2], count, [&](Value *first, Value *mask) {
      Values square;
      for (const int64_t i : llvm::seq(lanes)) {
        Value *row = ir.CreateAdd(top, number(i * packing.rows));
        square.push_back(ir.CreateBitCast(
            loadBits(packing, given[0], row, first, count, mask), integers));
      }
      Value *to = at(given[3], divide(first, packing.columns), given[4],
                     divide(top, packing.rows));
      for (Value *column : transpose(square)) {
        for (const int64_t part : llvm::seq(wordsInLane)) {
          ir.CreateStore(toWords(getPart(column, part), packing), to);
          to = ir.CreateGEP(ir.getFloatTy(), to, given[4]);
        }
      }
    });
  });
  ir.CreateRetVoid();
}

Value *Generator::multiplyAdd(Value *left, Value *right, Value *sum,
                              bool takesPairs) {
  if (!takesPairs)
    return ir.CreateIntrinsic(llvm::Intrinsic::fmuladd, {floats},
                              {left, right, sum});
  llvm::Type *pairs = llvm::FixedVectorType::get(ir.getBFloatTy(), 2 * lanes);
  return ir.CreateIntrinsic(
      llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512,
      {sum, ir.CreateBitCast(left, pairs), ir.CreateBitCast(right, pairs)});
}

void Generator::defineMultiply(int64_t rows, bool takesPairs,
                               RightOperand form) {
  const bool isStrip = form == RightOperand::Strip;
  const Values given = define(nameMultiply(rows, takesPairs, form),
                              isStrip ? "ppipi" : "ppipipi");
  Value *a = given[0], *words = given[2];
  const bool isNarrow = form == RightOperand::Narrow;
  const int64_t panelColumns = getVectorsInPanel(processor) * lanes;
  const int64_t vectors = isNarrow ? 1 : panelColumns / lanes;
  const int64_t columns = isNarrow ? panelColumns : kStripColumns;
  const int64_t strideOfB = isStrip ? kStripColumns : panelColumns;
  Values acc;
  for (int64_t i = 0; i < rows * vectors; ++i)
    acc.push_back(createLocal(ir, floats));
  Value *progress = createLocal(ir, ir.getInt64Ty());
  ir.CreateStore(number(0), progress);
  const auto fetchNext = [&] {
    Value *done = ir.CreateLoad(ir.getInt64Ty(), progress);
    prefetch(loadPointer(given[5], ir.CreateLShr(done, kPaceBits)));
    Value *stride = ir.CreateUDiv(given[6], number(columns / panelColumns));
    ir.CreateStore(ir.CreateAdd(done, stride), progress);
  };

  emitLoop(ir, number(0), number(columns), panelColumns, [&](Value *column) {
    Value *b = at(given[1], column, number(isStrip ? 1 : kRunWords), number(0));
    const auto step = [&](Value *k, int64_t ahead) {
      Value *rowOfB =
          at(at(b, k, number(strideOfB), number(0)), ahead * strideOfB);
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
          Value *sum = acc[row * vectors + vector];
          ir.CreateStore(multiplyAdd(left, right[vector],
                                     ir.CreateLoad(floats, sum), takesPairs),
                         sum);
        }
      }
    };
    for (Value *sum : acc)
      ir.CreateStore(llvm::Constant::getNullValue(floats), sum);
    Value *whole = ir.CreateAnd(words, -kStepsPerFetch);
    emitLoop(ir, number(0), whole, kStepsPerFetch, [&](Value *k) {
      if (!isStrip)
        fetchNext();
      for (const int64_t ahead : llvm::seq(kStepsPerFetch))
        step(k, ahead);
    });
    emitLoop(ir, whole, words, 1, [&](Value *k) { step(k, 0); });

    const auto forAccumulators =
        [&](llvm::function_ref<void(Value *, Value *)> body) {
          Value *first = ir.CreateGEP(ir.getFloatTy(), given[3], column);
          for (const int64_t i : llvm::seq(rows * vectors))
            body(acc[i],
                 at(first, i / vectors * kStripColumns + i % vectors * lanes));
        };
    emitIf(ir, ir.CreateIsNotNull(given[4]), [&] {
      forAccumulators([&](Value *sum, Value *kept) {
        ir.CreateStore(ir.CreateFAdd(ir.CreateLoad(floats, sum),
                                     ir.CreateLoad(floats, kept)),
                       sum);
      });
    });
    forAccumulators([&](Value *sum, Value *kept) {
      ir.CreateStore(ir.CreateLoad(floats, sum), kept);
    });
  });
  for (int64_t place = 0; isNarrow && place < rows * kStripColumns;
       place += lanes)
    if (place % kStripColumns != 0)
      ir.CreateStore(llvm::Constant::getNullValue(floats), at(given[3], place));
  ir.CreateRetVoid();
}

std::string Generator::generate() {
  for (const DType type : kOperandTypes) {
    for (const bool kContiguous : {false, true}) {
      const Packing packing = getPacking(processor, type, kContiguous);
      if (!module.getFunction(packing.name("copy"))) {
        defineCopy(packing);
        defineTranspose(packing);
      }
    }
  }
  for (int64_t rows = 1; rows <= kTileRows; ++rows) {
    for (const auto form :
         {RightOperand::Panels, RightOperand::Strip, RightOperand::Narrow}) {
      defineMultiply(rows, false, form);
      if (processor.multipliesBf16)
        defineMultiply(rows, true, form);
    }
  }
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
  Routines routines;
  for (const DType type : kOperandTypes) {
    Method &method = routines[static_cast<size_t>(type)];
    const Packing along = getPacking(processor, type, true);
    const Packing across = getPacking(processor, type, false);
    method.elementsInWord = along.columns;
    method.narrowColumns = processor.lanes;
    method.panelColumns = getVectorsInPanel(processor) * processor.lanes;
    GRADFUSE_TRY(code.find(module, across.name("transpose"), method.packA[0]));
    GRADFUSE_TRY(code.find(module, along.name("copy"), method.packA[1]));
    GRADFUSE_TRY(code.find(module, across.name("copy"), method.packB[0]));
    GRADFUSE_TRY(code.find(module, along.name("transpose"), method.packB[1]));
    for (int64_t rows = 1; rows <= kTileRows; ++rows) {
      const auto name = [&](RightOperand form) {
        return nameMultiply(rows, along.isPair(), form);
      };
      GRADFUSE_TRY(code.find(module, name(RightOperand::Panels),
                             method.multiply[rows - 1]));
      GRADFUSE_TRY(code.find(module, name(RightOperand::Narrow),
                             method.multiplyNarrow[rows - 1]));
      GRADFUSE_TRY(code.find(module, name(RightOperand::Strip),
                             method.multiplyStrip[rows - 1]));
    }
  }
  return routines;
}

} // namespace gradfuse::cpu
