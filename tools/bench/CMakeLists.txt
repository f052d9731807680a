find_package(benchmark QUIET)
if(benchmark_FOUND AND TARGET gradfuse_sim)
  add_executable(gradfuse-bench-host HostTime.cpp)
  target_link_libraries(gradfuse-bench-host PRIVATE
    gradfuse::runtime gradfuse_sim benchmark::benchmark)
  target_compile_definitions(gradfuse-bench-host PRIVATE
    GRADFUSE_SIM_LIBRARY="$<TARGET_FILE:gradfuse_sim>")
endif()
