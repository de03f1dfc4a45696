# One library per folder. Each has an include root that holds a link to its own folder and nothing
# else, so a header from a layer that it does not name here is not found.
function(add_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "ONLY_SHARED" "" "ABOVE;USES")
  set(root ${PROJECT_BINARY_DIR}/layers/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(TRANSFORM layer_ABOVE PREPEND skewline_)
  add_library(skewline_${folder} STATIC ${sources})
  if(NOT layer_ONLY_SHARED)
    install(TARGETS skewline_${folder} ARCHIVE DESTINATION lib/skewline)
  endif()
  compile_in_batches(skewline_${folder})
  target_include_directories(skewline_${folder} PUBLIC ${root} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(skewline_${folder} PUBLIC ${layer_ABOVE} PRIVATE ${layer_USES})
endfunction()

set(onnx_libraries ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(xxhash UNKNOWN IMPORTED)
set_target_properties(xxhash PROPERTIES IMPORTED_LOCATION ${XXHASH_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${XXHASH_INCLUDE_DIR})

add_layer(base USES Threads::Threads)
target_link_libraries(skewline_base PUBLIC fmt::fmt)
# All of fmt must be seen before its first use, and only this file includes it.
set_source_files_properties(base/fail.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# utfcpp is only headers, and its conda package has no CMake files.
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
target_include_directories(skewline_base SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
add_layer(ir ABOVE base)
add_layer(formats ABOVE ir USES ${onnx_libraries} libzip::zip nlohmann_json::nlohmann_json xxhash)
set_source_files_properties(formats/compiled/checksum.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mavx2>)
add_layer(ops ABOVE formats USES ${onnx_libraries})
add_layer(rewrite ABOVE ops)
add_layer(outline ABOVE ops)
add_layer(partition ABOVE rewrite USES nlohmann_json::nlohmann_json)
add_layer(schedule ABOVE partition)
add_layer(autodiff ABOVE rewrite outline)
add_layer(device ABOVE base)
add_layer(backends ABOVE device rewrite outline USES hwy::hwy ${CMAKE_DL_LIBS})
target_compile_definitions(skewline_backends PRIVATE SKEWLINE_ONEDNN=$<BOOL:${SKEWLINE_ONEDNN}>)
if(SKEWLINE_ONEDNN)
  target_link_libraries(skewline_backends PRIVATE DNNL::dnnl xxhash)
else()
  set_source_files_properties(backends/cpu/conv/conv_onednn.cpp backends/cpu/conv/conv_gradient.cpp PROPERTIES
    HEADER_FILE_ONLY ON)
endif()
add_layer(compiler ABOVE backends schedule autodiff)
add_layer(planner ABOVE compiler)
add_layer(runtime ABOVE planner)
add_layer(distributed ABOVE runtime USES xxhash)
add_layer(measure ABOVE runtime)
add_layer(session ABOVE distributed measure)
# A compiled model's lowered graph is read only by a build from the source that wrote it.
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS *.cpp *.h)
set(digest_script ${PROJECT_SOURCE_DIR}/cmake/source_digest.cmake)
add_custom_command(OUTPUT source_digest.cpp DEPENDS ${all_sources} ${digest_script}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=source_digest.cpp -P ${digest_script})
target_sources(skewline_session PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp)
add_layer(training ABOVE session)
add_layer(generation ABOVE session USES nlohmann_json::nlohmann_json)
add_layer(quantize ABOVE compiler USES hwy::hwy)
add_layer(tools ABOVE training generation)
# All others know the quantizer by its public header alone.
target_link_libraries(skewline_tools INTERFACE $<LINK_ONLY:skewline_quantize>)
add_library(skewline::skewline ALIAS skewline_tools)
target_compile_features(skewline_tools INTERFACE cxx_std_20)

# Protobuf's messages change their layout where they see ThreadSanitizer, and the libraries were built without it.
target_compile_options(skewline_formats PRIVATE -fno-sanitize=thread)
target_compile_options(skewline_ops PRIVATE -fno-sanitize=thread)

# MPI is opened on first use, so only its header is needed here.
find_path(MPI_INCLUDE_DIR mpi.h REQUIRED)
target_include_directories(skewline_distributed SYSTEM PRIVATE ${MPI_INCLUDE_DIR})
target_compile_definitions(skewline_distributed PRIVATE SKEWLINE_MPI_OF_THE_BUILD="${MPI_INCLUDE_DIR}/../lib/libmpi.so.12")

# Kernels are built for the baseline, AVX2 and AVX-512, or for plain NEON and the target that has its dot product.
# The others would gain nothing, or have vectors of no fixed size, which a register tile cannot hold.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(unused_targets "HWY_ALL_SVE|HWY_NEON")
else()
  set(unused_targets "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2")
endif()
target_compile_definitions(skewline_backends PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets})")
target_compile_definitions(skewline_quantize PRIVATE $<TARGET_PROPERTY:skewline_backends,COMPILE_DEFINITIONS>)
target_compile_options(skewline_quantize PRIVATE -ftree-vectorize)

# GCC does not otherwise interleave independent chains of arithmetic on x86. A product that a loop adds to
# something is rounded first, as it is between two nodes.
set_source_files_properties(backends/cpu/vector/map.cpp backends/cpu/vector/rows.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# The sanitizers' builds are unoptimized, which halves their time, but vector code is then too slow to test.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-O0")
  file(GLOB_RECURSE vector_sources backends/cpu/vector/*.cpp backends/cpu/blocked/*_tiles.cpp backends/cpu/decoding/*_tiles.cpp)
  set_property(SOURCE ${vector_sources} APPEND PROPERTY COMPILE_OPTIONS -O1)
endif()

# ONNX Runtime is opened on first use, so only its headers and its place are needed here.
target_include_directories(skewline_backends SYSTEM PRIVATE
  $<TARGET_PROPERTY:onnxruntime::onnxruntime,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(backends/ort/library.cpp PROPERTIES
  COMPILE_DEFINITIONS SKEWLINE_ORT_LIBRARY="$<TARGET_FILE:onnxruntime::onnxruntime>")

add_layer(cli ONLY_SHARED ABOVE tools USES CLI11::CLI11 indicators::indicators nlohmann_json::nlohmann_json)
set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_DEFINITIONS SKEWLINE_VERSION="${PROJECT_VERSION}")
add_layer(c_api ONLY_SHARED ABOVE cli)
add_layer(plugin ONLY_SHARED ABOVE compiler)
target_include_directories(skewline_plugin SYSTEM PRIVATE
  $<TARGET_PROPERTY:onnxruntime::onnxruntime,INTERFACE_INCLUDE_DIRECTORIES>)
foreach(layer c_api plugin)
  target_compile_definitions(skewline_${layer} PRIVATE SKEWLINE_VERSION="${PROJECT_VERSION}")
endforeach()

# One shared library is the C API, the plugin and the command. It stays loaded, since it may have set signal handlers.
add_library(skewline_library SHARED exports.map)
add_library(skewline::c ALIAS skewline_library)
target_link_libraries(skewline_library PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,skewline_c_api,skewline_plugin>")
target_include_directories(skewline_library INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_options(skewline_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--undefined=skewline_main LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(skewline_library PROPERTIES OUTPUT_NAME skewline LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_executable(skewline_program program.cpp)
target_include_directories(skewline_program PRIVATE ${PROJECT_BINARY_DIR}/layers/cli)
target_link_libraries(skewline_program PRIVATE skewline::c)
set_target_properties(skewline_program PROPERTIES OUTPUT_NAME skewline UNITY_BUILD OFF)

# What users run. The Python package adds itself.
add_custom_target(product DEPENDS skewline_program)
