add_subdirectory(cuda)
if(GRADFUSE_BUILD_COMPILER)
  add_subdirectory(interpreter)

  add_library(gradfuse_compiler STATIC
    Compiler.cpp
    Program.cpp
    SourceText.cpp)
  add_library(gradfuse::compiler ALIAS gradfuse_compiler)
  target_link_libraries(gradfuse_compiler
    PUBLIC gradfuse_runtime
    PRIVATE gradfuse_passes gradfuse_skeletons)
  gradfuse_use_mlir(gradfuse_compiler)
  if(TARGET gradfuse_emitter)
    target_link_libraries(gradfuse_compiler PRIVATE gradfuse_emitter)
    target_compile_definitions(gradfuse_compiler PRIVATE GRADFUSE_HAS_EMITTER)
  endif()
endif()
