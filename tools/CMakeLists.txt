if(GRADFUSE_BUILD_SIMULATOR)
  add_subdirectory(sim)
endif()

if(GRADFUSE_BUILD_COMPILER)
  add_subdirectory(gradfuse-opt)
endif()
