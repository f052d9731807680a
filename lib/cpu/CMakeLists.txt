# From kernel ops to LLVM bitcode.
add_library(gradfuse_cpu_emitter STATIC
  emit/Accesses.cpp
  emit/Arithmetic.cpp
  emit/BlockEmitter.cpp
  emit/Bodies.cpp
  emit/EmitKernel.cpp
  emit/KernelModule.cpp
  emit/Math.cpp
  emit/Reductions.cpp
  emit/Tasks.cpp)
add_dependencies(gradfuse_cpu_emitter gradfuse_dialect_gen)
target_link_libraries(gradfuse_cpu_emitter PUBLIC gradfuse_codegen)
gradfuse_use_mlir(gradfuse_cpu_emitter)

# The loops around the generated code. They include nothing of LLVM.
add_library(gradfuse_cpu_skeletons STATIC
  skeletons/Copy.cpp
  skeletons/Product.cpp
  skeletons/ProductBlock.cpp
  skeletons/Sort.cpp)
target_link_libraries(gradfuse_cpu_skeletons PUBLIC gradfuse_runtime)

add_library(gradfuse_cpu STATIC
  device/CpuBackend.cpp
  device/CpuProgram.cpp
  device/HostCompiler.cpp
  device/Routines.cpp
  device/ThreadPool.cpp)
add_library(gradfuse::cpu ALIAS gradfuse_cpu)
target_link_libraries(gradfuse_cpu
  PUBLIC gradfuse_runtime
  PRIVATE gradfuse_cpu_skeletons)
gradfuse_use_mlir(gradfuse_cpu)

# Before an indirect call, UBSan reads a type signature from the bytes in front of
# the callee. Code from the JIT has none, and may start a page.
if(GRADFUSE_SANITIZE MATCHES undefined AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
  target_compile_options(gradfuse_cpu PRIVATE -fno-sanitize=function)
  target_compile_options(gradfuse_cpu_skeletons PRIVATE -fno-sanitize=function)
endif()
