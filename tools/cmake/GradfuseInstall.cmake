# What `cmake --install` lays out, and the package that `find_package` reads.
include(CMakePackageConfigHelpers)
set(package_dir lib/cmake/gradfuse)

# Exports `target`, and those of our libraries that it links, into set `export`.
function(gradfuse_export export target)
  get_target_property(done ${target} GRADFUSE_EXPORTED)
  if(done)
    return()
  endif()
  string(REPLACE "gradfuse_" "" name ${target})
  set_target_properties(${target} PROPERTIES GRADFUSE_EXPORTED ON EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT ${export} ARCHIVE DESTINATION lib)
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  list(FILTER links EXCLUDE REGEX "BUILD_INTERFACE")
  string(REGEX MATCHALL "gradfuse_[a-z_]+" links "${links}")
  foreach(link IN LISTS links)
    gradfuse_export(${export} ${link})
  endforeach()
endfunction()

gradfuse_export(runtime gradfuse_runtime)
install(EXPORT runtime NAMESPACE gradfuse:: DESTINATION ${package_dir})
install(DIRECTORY include/gradfuse DESTINATION include
  REGEX "/(Compiler|Cpu|Graph|Value)\\.h$" EXCLUDE)

if(GRADFUSE_BUILD_SIMULATOR)
  install(TARGETS gradfuse_sim LIBRARY DESTINATION lib/gradfuse-sim)
endif()

if(GRADFUSE_BUILD_COMPILER)
  gradfuse_export(compiler gradfuse_compiler)
  gradfuse_export(compiler gradfuse_cpu)
  gradfuse_export(compiler gradfuse_graph)
  install(EXPORT compiler NAMESPACE gradfuse:: DESTINATION ${package_dir})
  install(FILES include/gradfuse/Compiler.h include/gradfuse/Cpu.h
                include/gradfuse/Graph.h include/gradfuse/Value.h
                ${PROJECT_BINARY_DIR}/include/gradfuse/Ops.h
    DESTINATION include/gradfuse)

  set(programs gradfuse-compile gradfuse-opt gradfuse-run)
  set_target_properties(${programs} PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
  install(TARGETS ${programs} RUNTIME DESTINATION bin)
  install(DIRECTORY examples DESTINATION share/gradfuse USE_SOURCE_PERMISSIONS
    PATTERN __pycache__ EXCLUDE)

  # For other MLIR projects: the internal headers, named as they are here.
  set(internal include/gradfuse/mlir)
  install(DIRECTORY dialect passes lib runtime
                    ${PROJECT_BINARY_DIR}/dialect ${PROJECT_BINARY_DIR}/passes
    DESTINATION ${internal} FILES_MATCHING
    PATTERN *.h PATTERN *.h.inc PATTERN *.td PATTERN CMakeFiles EXCLUDE)
  foreach(target gradfuse_dialect gradfuse_passes)
    target_include_directories(${target} SYSTEM INTERFACE
      "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>")
    target_include_directories(${target} INTERFACE
      "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/include>"
      $<INSTALL_INTERFACE:include> $<INSTALL_INTERFACE:${internal}>)
    target_compile_features(${target} INTERFACE cxx_std_20)
    string(REPLACE "_" "::" alias ${target})
    add_library(${alias} ALIAS ${target})
  endforeach()

  foreach(library MLIR LLVM)
    get_target_property(path ${library} LOCATION)
    cmake_path(GET path FILENAME ${library}_file)
  endforeach()
endif()

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/gradfuseConfig.cmake.in
  ${PROJECT_BINARY_DIR}/package/gradfuseConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/gradfuseConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
