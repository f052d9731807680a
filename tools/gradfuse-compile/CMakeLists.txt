add_executable(gradfuse-compile gradfuse-compile.cpp)
target_link_libraries(gradfuse-compile PRIVATE gradfuse_cli)
gradfuse_use_mlir(gradfuse-compile)
