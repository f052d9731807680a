add_library(gradfuse_cpu STATIC
  device/CpuBackend.cpp)
add_library(gradfuse::cpu ALIAS gradfuse_cpu)
target_link_libraries(gradfuse_cpu PUBLIC gradfuse_runtime)
gradfuse_use_mlir(gradfuse_cpu)
