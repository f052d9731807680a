add_library(gradfuse_compiler STATIC
  Compiler.cpp
  ParsedModule.cpp
  SourceText.cpp
  Targets.cpp)
add_library(gradfuse::compiler ALIAS gradfuse_compiler)
target_link_libraries(gradfuse_compiler
  PUBLIC gradfuse_runtime
  PRIVATE gradfuse_cpu_emitter gradfuse_emitter)
gradfuse_use_mlir(gradfuse_compiler)
