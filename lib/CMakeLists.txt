add_subdirectory(cuda)
if(GRADFUSE_BUILD_COMPILER)
  add_subdirectory(interpreter)
endif()
