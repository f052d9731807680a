find_package(benchmark QUIET)
if(benchmark_FOUND AND TARGET gradfuse_sim)
  add_executable(gradfuse-bench-host HostTime.cpp)
  target_link_libraries(gradfuse-bench-host PRIVATE
    gradfuse::runtime gradfuse_sim benchmark::benchmark)
  target_compile_definitions(gradfuse-bench-host PRIVATE
    GRADFUSE_SIM_LIBRARY="$<TARGET_FILE:gradfuse_sim>")
endif()

# gpu-check's pack builds this too, so it needs nothing of the compiler's.
add_library(gradfuse_runner MODULE Runner.cpp ../cli/Costs.cpp ../cli/Step.cpp)
target_link_libraries(gradfuse_runner PRIVATE gradfuse::runtime)
target_include_directories(gradfuse_runner SYSTEM PRIVATE ${GRADFUSE_JSON_INCLUDE_DIR})
if(TARGET gradfuse::cpu)
  target_link_libraries(gradfuse_runner PRIVATE gradfuse::cpu)
  target_compile_definitions(gradfuse_runner PRIVATE GRADFUSE_RUNNER_HAS_CPU)
endif()
