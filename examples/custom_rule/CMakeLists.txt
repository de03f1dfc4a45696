# A project of its own, which finds an installed Skewline.
cmake_minimum_required(VERSION 3.25)
project(custom_rule LANGUAGES CXX)

if(NOT TARGET skewline::skewline)
  find_package(skewline CONFIG REQUIRED)
endif()
add_executable(custom_rule main.cpp)
target_link_libraries(custom_rule PRIVATE skewline::skewline)
