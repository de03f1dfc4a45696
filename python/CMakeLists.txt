find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package is put together in the build folder: the extension, and links to the Python files.
set(package ${CMAKE_CURRENT_BINARY_DIR}/skewline)
file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOSTRIP ${bindings})
compile_in_batches(_native)
target_link_libraries(_native PRIVATE skewline::skewline)
target_compile_definitions(_native PRIVATE SKEWLINE_VERSION="${PROJECT_VERSION}")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(product _native)

file(MAKE_DIRECTORY ${package} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/skewline-circle-partitioner
  ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/skewline-circle-partitioner SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/libs SYMBOLIC)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/skewline skewline/*.py skewline/*.pyi skewline/py.typed
  skewline/_lite skewline/onnxruntime)
foreach(name IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/skewline/${name} ${package}/${name} SYMBOLIC)
endforeach()
