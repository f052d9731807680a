#include "dialect/Graph/Signature.h"

#include "dialect/Graph/Origin.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::gf {

std::string getGradientName(StringRef name) { return "grad." + name.str(); }

std::string getArgumentName(func::FuncOp func, unsigned index) {
  if (auto name = func.getArgAttrOfType<StringAttr>(index, kNameAttr))
    return name.str();
  return "arg" + std::to_string(index);
}

std::string getResultName(func::FuncOp func, unsigned index) {
  if (auto name = func.getResultAttrOfType<StringAttr>(index, kNameAttr))
    return name.str();
  return "result" + std::to_string(index);
}

bool isSavedArgument(func::FuncOp func, unsigned index) {
  return func.getArgAttr(index, kSavedAttr) != nullptr;
}

std::optional<unsigned> getOverwrittenArgument(func::FuncOp func,
                                               unsigned result) {
  if (Attribute name = func.getResultAttr(result, kOverwritesAttr))
    for (unsigned index : llvm::seq(func.getNumArguments()))
      if (func.getArgAttr(index, kNameAttr) == name)
        return index;
  return std::nullopt;
}

bool isSavedResult(func::FuncOp func, unsigned index) {
  return func.getResultAttr(index, kSavedAttr) != nullptr;
}

static SmallVector<DictionaryAttr>
withAttr(SmallVector<DictionaryAttr> lists, StringRef name,
         function_ref<Attribute(unsigned)> valueOf) {
  for (auto [index, list] : llvm::enumerate(lists)) {
    if (Attribute value = valueOf(index)) {
      NamedAttrList attributes(list);
      attributes.set(name, value);
      list = attributes.getDictionary(value.getContext());
    }
  }
  return lists;
}

void setArgumentAttrs(func::FuncOp func, StringRef name,
                      function_ref<Attribute(unsigned)> valueOf) {
  SmallVector<DictionaryAttr> lists;
  func.getAllArgAttrs(lists);
  func.setAllArgAttrs(withAttr(std::move(lists), name, valueOf));
}

void setResultAttrs(func::FuncOp func, StringRef name,
                    function_ref<Attribute(unsigned)> valueOf) {
  SmallVector<DictionaryAttr> lists;
  func.getAllResultAttrs(lists);
  func.setAllResultAttrs(withAttr(std::move(lists), name, valueOf));
}

StringRef Entry::getName() const {
  StringRef name = func::FuncOp(forward).getSymName();
  if (backward)
    name.consume_back(kForwardSuffix);
  return name;
}

bool Entry::isJoint() const {
  func::FuncOp func = forward;
  return func.getNumResults() != 0 &&
         func.getResultAttr(func.getNumResults() - 1, kGradientAttr);
}

namespace {

/// The functions of a block by name. Unlike a SymbolTable, it can be made
/// before they are verified.
class Functions {
public:
  explicit Functions(Block &block) {
    for (auto func : block.getOps<func::FuncOp>())
      if (func.getSymNameAttr() && func.getFunctionTypeAttr() &&
          isa<FunctionType>(func.getFunctionTypeAttr().getValue()))
        byName.try_emplace(func.getSymNameAttr(), func);
  }

  bool contains(func::FuncOp func) const {
    return func.getSymNameAttr() &&
           byName.lookup(func.getSymNameAttr()) == func;
  }
  /// The function that an attribute of `func` names, or null.
  func::FuncOp lookUp(func::FuncOp func, StringRef attribute) const {
    auto symbol = func->getAttrOfType<FlatSymbolRefAttr>(attribute);
    return symbol ? byName.lookup(symbol.getAttr()) : nullptr;
  }

private:
  DenseMap<StringAttr, func::FuncOp> byName;
};

} // namespace

SmallVector<Entry> getEntries(ModuleOp module) {
  const Functions functions(*module.getBody());
  SmallVector<Entry> entries;
  DenseSet<Operation *> backwards;
  for (auto func : module.getOps<func::FuncOp>()) {
    if (func.isPublic()) {
      entries.push_back({func, functions.lookUp(func, kBackwardAttr)});
      backwards.insert(entries.back().backward);
    }
  }
  llvm::erase_if(
      entries, [&](Entry entry) { return backwards.contains(entry.forward); });
  return entries;
}

FailureOr<Entry> findEntry(ModuleOp module, StringRef name) {
  SmallVector<Entry> entries = getEntries(module);
  if (entries.empty())
    return emitError(module.getLoc(), "expected a public function, found none");
  if (name.empty() && entries.size() == 1)
    return entries.front();
  SmallVector<StringRef> names;
  for (const Entry &entry : entries) {
    if (entry.getName() == name)
      return entry;
    names.push_back(entry.getName());
  }
  if (name.empty())
    return emitError(module.getLoc(), "there are several public functions; "
                                      "choose the entry among: ")
           << llvm::join(names, ", ");
  return emitError(module.getLoc(), "there is no public function '")
         << name << "'; choose the entry among: " << llvm::join(names, ", ");
}

/// The name after the `%` that `loc` points at, or nothing.
static StringRef getValueName(ArrayRef<StringRef> lines, Location loc) {
  auto position = dyn_cast<FileLineColLoc>(loc);
  if (!position || position.getLine() == 0 || position.getLine() > lines.size())
    return {};
  StringRef text =
      lines[position.getLine() - 1].substr(position.getColumn() - 1);
  if (!text.consume_front("%"))
    return {};
  return text.take_while(
      [](char c) { return llvm::isAlnum(c) || StringRef("$._-").contains(c); });
}

void nameArgumentsFromSource(ModuleOp module, StringRef source) {
  SmallVector<StringRef> lines;
  source.split(lines, '\n');
  for (auto func : module.getOps<func::FuncOp>()) {
    if (!func.isPublic() || func.isExternal())
      continue;
    setArgumentAttrs(func, kNameAttr, [&](unsigned index) -> Attribute {
      if (func.getArgAttr(index, kNameAttr) || isSavedArgument(func, index))
        return {};
      StringRef name = getValueName(lines, func.getArgument(index).getLoc());
      if (name.empty() || name == getArgumentName(func, index))
        return {};
      return StringAttr::get(func.getContext(), name);
    });
  }
}

static bool isFloatTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && isFloat(tensor.getElementType());
}

static Type withF32Elements(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return RankedTensorType::get(tensor.getShape(),
                               Float32Type::get(type.getContext()),
                               tensor.getEncoding());
}

static LogicalResult verifyCustomRule(func::FuncOp func, func::FuncOp rule) {
  SmallVector<Type> inputs(func.getArgumentTypes());
  llvm::append_range(inputs, func.getResultTypes());
  llvm::copy_if(func.getResultTypes(), std::back_inserter(inputs),
                isFloatTensor);
  auto gradients =
      llvm::filter_to_vector(func.getArgumentTypes(), isFloatTensor);
  auto isGradientType = [](Type found, Type primal) {
    return found == primal || found == withF32Elements(primal);
  };
  if (llvm::equal(rule.getArgumentTypes(), inputs) &&
      llvm::equal(rule.getResultTypes(), gradients, isGradientType))
    return success();
  return emitError(rule.getLoc(), "expected @")
         << rule.getSymName() << ", the gf.vjp of @" << func.getSymName()
         << ", to take its arguments, its results and their cotangents, and "
            "to give its float arguments' gradients: "
         << FunctionType::get(func.getContext(), inputs, gradients)
         << ", found " << rule.getFunctionType();
}

static LogicalResult verifyBackward(func::FuncOp forward,
                                    func::FuncOp backward) {
  // The lists of attributes may not have been verified yet.
  const auto isSaved = [](ArrayAttr lists, size_t index) {
    auto list = lists && index < lists.size()
                    ? dyn_cast<DictionaryAttr>(lists[index])
                    : nullptr;
    return list && list.contains(kSavedAttr);
  };
  SmallVector<Type> given;
  for (auto [index, type] : llvm::enumerate(forward.getResultTypes()))
    if (isSaved(forward.getResAttrsAttr(), index))
      given.push_back(type);
  SmallVector<Type> taken;
  for (auto [index, type] : llvm::enumerate(backward.getArgumentTypes()))
    if (isSaved(backward.getArgAttrsAttr(), index))
      taken.push_back(type);
  ArrayRef<Type> arguments = forward.getArgumentTypes();
  if (forward != backward && given == taken &&
      backward.getArgumentTypes().take_front(arguments.size()) == arguments)
    return success();
  return emitError(backward.getLoc(), "expected @")
         << backward.getSymName() << " to take the arguments of @"
         << forward.getSymName() << " first, and its gf.saved results last";
}

LogicalResult GfDialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (name == kOriginAttr && isa<OriginAttr>(attribute.getValue()))
    return success();
  auto func = dyn_cast<func::FuncOp>(op);
  if (func && name == kForwardOnlyAttr && isa<UnitAttr>(attribute.getValue()))
    return success();
  if (!func || (name != kVjpAttr && name != kBackwardAttr))
    return emitError(op->getLoc(), "unknown attribute '")
           << name << "' on " << op->getName();
  // The first function with the attribute verifies it for all. A search for
  // each would take quadratic time.
  for (Operation *before = op->getPrevNode(); before;
       before = before->getPrevNode())
    if (before->hasAttr(name))
      return success();
  if (!op->getBlock())
    return success();
  const Functions functions(*op->getBlock());
  for (auto each : op->getBlock()->getOps<func::FuncOp>()) {
    if (!each->hasAttr(name) || !functions.contains(each))
      continue;
    func::FuncOp other = functions.lookUp(each, name);
    if (!other)
      return emitError(each.getLoc(), "expected ")
             << name << " to name a function, found " << each->getAttr(name);
    if (failed(name == kVjpAttr ? verifyCustomRule(each, other)
                                : verifyBackward(each, other)))
      return failure();
  }
  return success();
}

static LogicalResult verifyString(Location loc, NamedAttribute attribute) {
  auto text = dyn_cast<StringAttr>(attribute.getValue());
  if (text && !text.empty())
    return success();
  return emitError(loc, "expected ")
         << attribute.getName().strref()
         << " to be a string that is not empty, found " << attribute.getValue();
}

static LogicalResult verifyUnit(Location loc, NamedAttribute attribute) {
  if (isa<UnitAttr>(attribute.getValue()))
    return success();
  return emitError(loc, "expected ")
         << attribute.getName().strref() << " to have no value, found "
         << attribute.getValue();
}

static LogicalResult verifyGrad(func::FuncOp func, unsigned index,
                                Attribute value) {
  Type type = func.getArgumentTypes()[index];
  if (!isFloatTensor(type))
    return emitError(func.getLoc(), "expected '")
           << getArgumentName(func, index)
           << "', which has gf.grad, to be a float tensor, found " << type;
  auto declared = dyn_cast<TypeAttr>(value);
  Type own = cast<RankedTensorType>(type).getElementType();
  if (isa<UnitAttr>(value) ||
      (declared && (declared.getValue().isF32() || declared.getValue() == own)))
    return success();
  return emitError(func.getLoc(), "expected the gf.grad of '")
         << getArgumentName(func, index)
         << "' to be f32 or the argument's own element type, found " << value;
}

SmallVector<int64_t> getSizeHints(Attribute attribute) {
  SmallVector<int64_t> hints;
  auto list = dyn_cast<ArrayAttr>(attribute);
  for (const Attribute each : list ? list.getValue() : ArrayRef(attribute)) {
    auto number = dyn_cast<IntegerAttr>(each);
    hints.push_back(number ? number.getValue().trySExtValue().value_or(0) : 0);
  }
  return hints;
}

LogicalResult verifySizeHint(func::FuncOp func, unsigned index,
                             Attribute value) {
  auto type = dyn_cast<RankedTensorType>(func.getArgumentTypes()[index]);
  const SmallVector<int64_t> hints = getSizeHints(value);
  if (type && hints.size() == type.getNumDynamicDims() &&
      llvm::all_of(hints,
                   [](int64_t hint) { return 0 < hint && hint <= INT32_MAX; }))
    return success();
  return emitError(func.getLoc(), "expected the size hint of '")
         << getArgumentName(func, index)
         << "' to give a number from 1 to 2^31 - 1 for each '?' of "
         << func.getArgumentTypes()[index] << ", found " << value;
}

static bool isSurplus(Attribute attribute) {
  auto pair = dyn_cast<ArrayAttr>(attribute);
  return pair && pair.size() == 2 && isa<SizeAttr>(pair[0]);
}

SmallVector<Surplus> getSurpluses(func::FuncOp func) {
  SmallVector<Surplus> surpluses;
  if (auto list = func.getNumArguments() == 0
                      ? nullptr
                      : func.getArgAttrOfType<ArrayAttr>(0, kSurplusesAttr))
    for (const ArrayAttr pair : list.getAsRange<ArrayAttr>())
      surpluses.push_back({cast<SizeAttr>(pair[0]).getSize(), pair[1]});
  return surpluses;
}

LogicalResult GfDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                  unsigned index,
                                                  NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (name == kTiedByAttr && isa<ArrayAttr>(attribute.getValue()))
    return success();
  if (auto list = dyn_cast<ArrayAttr>(attribute.getValue());
      name == kSurplusesAttr && list && llvm::all_of(list, isSurplus))
    return success();
  if (name == kNameAttr)
    return verifyString(op->getLoc(), attribute);
  if (auto func = dyn_cast<func::FuncOp>(op); func && name == kGradAttr)
    return verifyGrad(func, index, attribute.getValue());
  if (auto func = dyn_cast<func::FuncOp>(op); func && name == kSizeHintAttr)
    return verifySizeHint(func, index, attribute.getValue());
  if (name == kSavedAttr || name == kCotangentAttr || name == kAccumulatorAttr)
    return verifyUnit(op->getLoc(), attribute);
  return emitError(op->getLoc(), "unknown attribute '")
         << name
         << "' on an argument, which takes gf.name, gf.grad and gf.size_hint";
}

LogicalResult GfDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                     unsigned,
                                                     NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (name == kNameAttr || name == kOverwritesAttr)
    return verifyString(op->getLoc(), attribute);
  if (name == kSavedAttr || name == kGradientAttr)
    return verifyUnit(op->getLoc(), attribute);
  return emitError(op->getLoc(), "unknown attribute '")
         << name << "' on a result, which takes gf.name and gf.overwrites";
}

} // namespace mlir::gf
