# Generates `output`.h.inc and `output`.cpp.inc from the records of `source`.
macro(generate kind source output)
  set(LLVM_TARGET_DEFINITIONS ${source}.td)
  set(flags ${ARGN} EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})
  mlir_tablegen(${output}.h.inc -gen-${kind}-decls ${flags})
  mlir_tablegen(${output}.cpp.inc -gen-${kind}-defs ${flags})
endmacro()

foreach(folder Graph Interfaces Kernel)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endforeach()
generate(op-interface Interfaces/Interfaces Interfaces/Interfaces)
generate(dialect Graph/Attributes Graph/Dialect -dialect=gf)
generate(enum Graph/Attributes Graph/Enums)
generate(attrdef Graph/Attributes Graph/Attributes -attrdefs-dialect=gf)
generate(dialect Kernel/Attributes Kernel/Dialect -dialect=gfk)
generate(enum Kernel/Enums Kernel/Enums)
generate(attrdef Kernel/Attributes Kernel/Attributes -attrdefs-dialect=gfk)
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*Ops.td)
list(TRANSFORM families REPLACE "\\.td$" "")
foreach(family IN LISTS families)
  generate(op ${family} ${family})
endforeach()
add_custom_target(gradfuse_dialect_gen DEPENDS ${TABLEGEN_OUTPUT})

add_library(gradfuse_dialect STATIC
  Graph/ActivationOps.cpp
  Graph/ArithmeticOps.cpp
  Graph/Builder.cpp
  Graph/CheckedOps.cpp
  Graph/ConversionOps.cpp
  Graph/CustomOps.cpp
  Graph/Dialect.cpp
  Graph/IndexOps.cpp
  Graph/Indices.cpp
  Graph/LossOps.cpp
  Graph/Matchers.cpp
  Graph/MatmulOps.cpp
  Graph/MoeOps.cpp
  Graph/Origin.cpp
  Graph/ReductionOps.cpp
  Graph/ShapeOps.cpp
  Graph/Signature.cpp
  Graph/Syntax.cpp
  Interfaces/Indexing.cpp
  Interfaces/Rules.cpp
  Kernel/ChainOps.cpp
  Kernel/Dialect.cpp
  Kernel/FusionOps.cpp
  Kernel/Gather.cpp
  Kernel/KernelOps.cpp
  Kernel/Matmul.cpp
  Kernel/TrustedOps.cpp
  Kernel/Verifiers.cpp
  Types/Size.cpp
  Types/Tensors.cpp)
add_dependencies(gradfuse_dialect gradfuse_dialect_gen)
gradfuse_use_mlir(gradfuse_dialect)
