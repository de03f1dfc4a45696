# What is installed needs nothing of the checkout, and may be moved. The layers have installed their archives.
include(CMakePackageConfigHelpers)
find_package(Python REQUIRED COMPONENTS Interpreter)

install(DIRECTORY include/skewline TYPE INCLUDE)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
  [[${PROJECT_SOURCE_DIR}/tools/bundle.py]] [[${PROJECT_BINARY_DIR}]] \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\")")

write_basic_package_version_file(skewline-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/skewline-config.cmake ${PROJECT_BINARY_DIR}/skewline-config-version.cmake
  DESTINATION lib/cmake/skewline)
configure_file(cmake/skewline.pc.in skewline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/skewline.pc DESTINATION lib/pkgconfig)
