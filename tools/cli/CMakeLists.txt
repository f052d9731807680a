# What gradfuse-compile and gradfuse-run share.
add_library(gradfuse_cli STATIC
  Autotune.cpp
  Compare.cpp
  Devices.cpp
  Differences.cpp
  Flags.cpp
  Profile.cpp
  RandomInputs.cpp
  Reference.cpp
  TrainingStep.cpp)
target_link_libraries(gradfuse_cli PUBLIC
  gradfuse_op_by_op gradfuse_report)
target_include_directories(gradfuse_cli SYSTEM PRIVATE ${GRADFUSE_JSON_INCLUDE_DIR})
set_source_files_properties(Flags.cpp PROPERTIES
  COMPILE_DEFINITIONS GRADFUSE_VERSION="${PROJECT_VERSION}")
gradfuse_use_mlir(gradfuse_cli)
