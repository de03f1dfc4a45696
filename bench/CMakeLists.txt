# Each file is a program, which `./dev bench` builds and runs.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_custom_target(benchmarks)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(bench_${name} PRIVATE skewline::skewline)
  add_dependencies(benchmarks bench_${name})
endforeach()
