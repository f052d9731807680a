# The loops around the generated code. They include nothing of LLVM.
add_library(gradfuse_cpu_templates STATIC
  templates/Chain.cpp
  templates/Copy.cpp
  templates/Gemm.cpp
  templates/GemmBlock.cpp
  templates/Sort.cpp)
target_link_libraries(gradfuse_cpu_templates PUBLIC gradfuse_runtime)

add_library(gradfuse_cpu STATIC
  CpuBackend.cpp
  CpuKernels.cpp
  HostCompiler.cpp
  Routines.cpp
  ThreadPool.cpp)
add_library(gradfuse::cpu ALIAS gradfuse_cpu)
target_link_libraries(gradfuse_cpu
  PUBLIC gradfuse_runtime
  PRIVATE gradfuse_cpu_templates)
gradfuse_use_llvm(gradfuse_cpu)

# Before an indirect call, UBSan reads a type signature from the bytes in front of
# the callee. Code from the JIT has none, and may start a page.
if(GRADFUSE_SANITIZE MATCHES undefined AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
  target_compile_options(gradfuse_cpu PRIVATE -fno-sanitize=function)
  target_compile_options(gradfuse_cpu_templates PRIVATE -fno-sanitize=function)
endif()
