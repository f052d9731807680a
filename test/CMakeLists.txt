find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(sim)
add_subdirectory(runtime)
add_subdirectory(device)

if(GRADFUSE_BUILD_COMPILER)
  add_subdirectory(interpreter)
  include(GradfuseLit)
  if(GRADFUSE_BUILD_SIMULATOR)
    add_subdirectory(tools)
  endif()
endif()
