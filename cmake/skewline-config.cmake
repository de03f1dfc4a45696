# skewline::c is the shared library, with the C API. skewline::skewline has the C++ API too, in a C++ program.
if(TARGET skewline::skewline)
  return()
endif()

function(skewline_add_targets)
  get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(skewline::c SHARED IMPORTED)
  set_target_properties(skewline::c PROPERTIES IMPORTED_LOCATION "${prefix}/lib/libskewline.so"
    IMPORTED_SONAME libskewline.so INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include")

  add_library(skewline::skewline INTERFACE IMPORTED)
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    target_link_libraries(skewline::skewline INTERFACE skewline::c)
    return()
  endif()
  # C++ has no stable binary interface, so the layers are linked into the program. It takes the C++ library from
  # their folder too, since the system's may be older than they are.
  set(folder "${prefix}/lib/skewline")
  file(GLOB layers "${folder}/*.a")
  file(GLOB dependencies "${folder}/libskewline-*.so*")
  target_compile_features(skewline::skewline INTERFACE cxx_std_20)
  target_link_directories(skewline::skewline INTERFACE "${folder}")
  target_link_libraries(skewline::skewline INTERFACE -Wl,--start-group ${layers} -Wl,--end-group
    -Wl,--as-needed ${dependencies} "${prefix}/lib/libskewline.so" -pthread ${CMAKE_DL_LIBS})
  target_include_directories(skewline::skewline INTERFACE "${prefix}/include")
endfunction()

skewline_add_targets()
