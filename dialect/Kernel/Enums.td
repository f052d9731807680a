#ifndef GFK_ENUMS_TD
#define GFK_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def GFK_Storage : I32Enum<"Storage", "kind of memory", [
  I32EnumCase<"Result", 0, "result">, I32EnumCase<"Workspace", 1, "workspace">
]> {
  let cppNamespace = "::mlir::gf";
}

#endif // GFK_ENUMS_TD
