set(families Arithmetic Activation Conversion Shape Reduction Index Product Moe
             Loss Custom Kernel)
set(tablegen_includes EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})

set(LLVM_TARGET_DEFINITIONS Interfaces.td)
mlir_tablegen(Interfaces.h.inc -gen-op-interface-decls ${tablegen_includes})
mlir_tablegen(Interfaces.cpp.inc -gen-op-interface-defs ${tablegen_includes})
set(LLVM_TARGET_DEFINITIONS Attributes.td)
mlir_tablegen(Dialect.h.inc -gen-dialect-decls ${tablegen_includes})
mlir_tablegen(Dialect.cpp.inc -gen-dialect-defs ${tablegen_includes})
mlir_tablegen(Enums.h.inc -gen-enum-decls ${tablegen_includes})
mlir_tablegen(Enums.cpp.inc -gen-enum-defs ${tablegen_includes})
mlir_tablegen(Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=gf
              ${tablegen_includes})
mlir_tablegen(Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=gf
              ${tablegen_includes})
foreach(family IN LISTS families)
  set(LLVM_TARGET_DEFINITIONS ${family}Ops.td)
  mlir_tablegen(${family}Ops.h.inc -gen-op-decls ${tablegen_includes})
  mlir_tablegen(${family}Ops.cpp.inc -gen-op-defs ${tablegen_includes})
  list(APPEND family_sources ${family}Ops.cpp)
endforeach()
add_custom_target(gradfuse_dialect_gen DEPENDS ${TABLEGEN_OUTPUT})

add_library(gradfuse_dialect STATIC
  Builder.cpp
  Dialect.cpp
  Indices.cpp
  Inference.cpp
  KernelRules.cpp
  Rules.cpp
  Signature.cpp
  Size.cpp
  ${family_sources})
add_dependencies(gradfuse_dialect gradfuse_dialect_gen)
gradfuse_use_mlir(gradfuse_dialect)
