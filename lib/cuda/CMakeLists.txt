# The hand-written halves of products and sorts. They need no MLIR.
add_library(gradfuse_skeletons STATIC
  Product.cpp
  Sort.cpp
  TileChoice.cpp
  Tiles.cpp)
target_link_libraries(gradfuse_skeletons PUBLIC gradfuse_runtime)
