add_executable(gradfuse-opt Main.cpp)
target_link_libraries(gradfuse-opt PRIVATE gradfuse_compiler gradfuse_passes)
gradfuse_use_mlir(gradfuse-opt)
