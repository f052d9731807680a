# From kernel ops to LLVM bitcode.
add_library(gradfuse_cpu_emitter STATIC
  Accesses.cpp
  Arithmetic.cpp
  BlockEmitter.cpp
  Bodies.cpp
  Chain.cpp
  CpuTarget.cpp
  EmitKernel.cpp
  KernelModule.cpp
  Math.cpp
  Reductions.cpp
  Tasks.cpp)
target_link_libraries(gradfuse_cpu_emitter PUBLIC gradfuse_codegen)
gradfuse_use_mlir(gradfuse_cpu_emitter)
