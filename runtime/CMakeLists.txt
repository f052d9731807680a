add_library(gradfuse_runtime STATIC
  Layout.cpp
  Result.cpp
  ShapeBinder.cpp
  SizeExpr.cpp)
add_library(gradfuse::runtime ALIAS gradfuse_runtime)
set_target_properties(gradfuse_runtime PROPERTIES EXPORT_NAME runtime)
target_compile_features(gradfuse_runtime PUBLIC cxx_std_20)
target_include_directories(gradfuse_runtime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:include>)
