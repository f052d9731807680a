#include "lib/Plan/Descriptions.h"

#include "passes/Support/OpProperties.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

static SmallVector<OriginAttr> getOrigins(KernelOp kernel) {
  const ArrayAttr origins = kernel.getOriginsAttr();
  return origins ? llvm::to_vector(origins.getAsRange<OriginAttr>())
                 : SmallVector<OriginAttr>();
}

static std::string spellSource(OriginAttr origin, FileLineColLoc position) {
  return llvm::formatv("{0}:{1}:{2} gf.{3}", position.getFilename().getValue(),
                       position.getLine(), position.getColumn(),
                       origin.getOpName());
}

static std::string spellWithLine(OriginAttr origin, const SourceMap &sources) {
  std::string text = "gf." + origin.getOpName().str();
  if (const FileLineColLoc position = sources.find(origin))
    text += llvm::formatv(" (line {0})", position.getLine());
  return text;
}

std::vector<std::string> listSources(KernelOp kernel,
                                     const SourceMap &sources) {
  std::vector<std::string> listed;
  // Each call of a function gives its ops other origins at the same lines.
  DenseSet<std::pair<Attribute, StringRef>> seen;
  for (const OriginAttr origin : getOrigins(kernel))
    if (const FileLineColLoc position = sources.find(origin);
        position && seen.insert({position, origin.getOpName()}).second)
      listed.push_back(spellSource(origin, position));
  return listed;
}

std::vector<std::string> listNotes(KernelOp kernel, const SourceMap &sources) {
  std::vector<std::string> listed;
  if (!kernel.getNotesAttr())
    return listed;
  for (const NoteAttr note : kernel.getNotesAttr().getAsRange<NoteAttr>()) {
    const auto [before, after] = note.getText().split("{}");
    listed.push_back(
        note.getSubject()
            ? (before + spellWithLine(note.getSubject(), sources) + after).str()
            : note.getText().str());
  }
  return listed;
}

std::string describeFirstSource(KernelOp kernel, const SourceMap &sources) {
  const SmallVector<OriginAttr> origins = getOrigins(kernel);
  return origins.empty() ? "a copy" : spellWithLine(origins.front(), sources);
}

std::string describeSaved(Value value, const SourceMap &sources) {
  std::string label;
  llvm::raw_string_ostream out(label);
  for (const Size &size : getSizes(value))
    out << size.str() << " x ";
  out << getElementType(value);
  const auto result = dyn_cast<OpResult>(stripReshapes(value));
  if (!result)
    return label;
  Location loc = result.getLoc();
  SmallVector<OriginAttr> origins;
  if (auto kernel = dyn_cast<KernelOp>(result.getOwner())) {
    loc = kernel.getOutputArgument(result.getResultNumber()).getLoc();
    origins = getOrigins(kernel);
  } else if (const OriginAttr origin = getOrigin(result.getOwner())) {
    origins.push_back(origin);
  }
  const auto position = loc->findInstanceOf<FileLineColLoc>();
  const OriginAttr *found = llvm::find_if(origins, [&](OriginAttr origin) {
    return position && sources.find(origin) == position;
  });
  if (found != origins.end())
    out << ", " << spellSource(*found, position);
  return label;
}

} // namespace mlir::gf
