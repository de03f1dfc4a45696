# A project of its own, which finds an installed Skewline.
cmake_minimum_required(VERSION 3.25)
project(c_session LANGUAGES C)

find_package(skewline CONFIG REQUIRED)
add_executable(c_session main.c)
target_link_libraries(c_session PRIVATE skewline::skewline)
