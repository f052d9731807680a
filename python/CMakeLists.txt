if(NOT GRADFUSE_BUILD_COMPILER)
  message(FATAL_ERROR "GRADFUSE_BUILD_PYTHON needs GRADFUSE_BUILD_COMPILER")
endif()
find_package(Python 3.11 REQUIRED GLOBAL
  COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# With PYTHONPATH=build/python the package imports as it does when installed.
set(package ${CMAKE_CURRENT_BINARY_DIR}/gradfuse)
file(MAKE_DIRECTORY ${package})
file(GLOB_RECURSE links ${package}/*.py)
foreach(link IN LISTS links)
  if(NOT EXISTS ${link}) # Its module has been deleted.
    file(REMOVE ${link})
  endif()
endforeach()
set(sources ${CMAKE_CURRENT_SOURCE_DIR}/gradfuse)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${sources} gradfuse/*.py gradfuse/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${sources}/${module} ${package}/${module} SYMBOLIC)
  install(FILES ${sources}/${module} DESTINATION gradfuse/${folder}
    COMPONENT python EXCLUDE_FROM_ALL)
endforeach()

file(GLOB definitions CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/dialect/*/*.td)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
add_custom_command(OUTPUT ${package}/ops.py
  COMMAND ${Python_EXECUTABLE} -B
          ${PROJECT_SOURCE_DIR}/tools/reference/generate_ops.py ${includes}
          --tblgen=${LLVM_TOOLS_BINARY_DIR}/llvm-tblgen -o ${package}/ops.py
  DEPENDS ${definitions} ${PROJECT_SOURCE_DIR}/tools/reference/generate_ops.py
  VERBATIM)

add_library(gradfuse_python_graph STATIC native/Graph.cpp)
target_link_libraries(gradfuse_python_graph PUBLIC gradfuse_graph)
gradfuse_use_mlir(gradfuse_python_graph)

# _native alone runs stored plans, with no need to load MLIR. From Python 3.12 on, the stable ABI
# lets one build serve later Pythons too. nanobind asks for a target that came with CMake 3.26.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule INTERFACE IMPORTED GLOBAL)
  target_link_libraries(Python::SABIModule INTERFACE Python::Module)
endif()
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS
  native/Module.cpp native/Operator.cpp native/Segments.cpp)
target_link_libraries(_native PRIVATE gradfuse_report)
nanobind_add_module(_compiler STABLE_ABI NB_SUPPRESS_WARNINGS native/CompilerModule.cpp)
target_link_libraries(_compiler PRIVATE gradfuse_python_graph gradfuse_op_by_op gradfuse_cpu)
if(NOT GRADFUSE_STATIC_LLVM)
  set_target_properties(_compiler PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
endif()

add_custom_target(gradfuse-python ALL DEPENDS ${package}/ops.py)
set(wheel DESTINATION gradfuse COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${package}/ops.py ${wheel})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
foreach(native _native _compiler)
  set_target_properties(${native} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${package} LINK_DEPENDS ${exports})
  target_link_options(${native} PRIVATE LINKER:--version-script=${exports})
  nanobind_add_stub(gradfuse${native}_stub MODULE ${native} OUTPUT ${package}/${native}.pyi
    PYTHON_PATH ${package} DEPENDS ${native})
  add_dependencies(gradfuse-python gradfuse${native}_stub)
  install(TARGETS ${native} LIBRARY ${wheel})
  install(FILES ${package}/${native}.pyi ${wheel})
endforeach()
if(GRADFUSE_BUILD_SIMULATOR)
  add_dependencies(gradfuse-python gradfuse_sim)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/gradfuse-sim/libcuda.so.1
       ${package}/simulator.so SYMBOLIC)
  install(FILES $<TARGET_FILE:gradfuse_sim> RENAME simulator.so ${wheel})
endif()

# The entry point of pyproject.toml, by which torch.compile finds the backend.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/gradfuse.dist-info)
file(WRITE ${metadata}/METADATA
  "Metadata-Version: 2.1\nName: gradfuse\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
  "[torch_dynamo_backends]\ngradfuse = gradfuse.backend:compile_graph\n")
