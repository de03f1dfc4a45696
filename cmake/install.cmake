include(CMakePackageConfigHelpers)

# A user's compiler may be older than the one that the dependencies were built with.
find_file(SKEWLINE_CXX_LIBRARY libstdc++.so.6 PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES lib NO_DEFAULT_PATH)
if(SKEWLINE_CXX_LIBRARY)
  target_link_libraries(skewline_base INTERFACE $<INSTALL_INTERFACE:${SKEWLINE_CXX_LIBRARY}>)
endif()

install(DIRECTORY include/skewline TYPE INCLUDE)
install(EXPORT skewline-targets NAMESPACE skewline:: DESTINATION lib/cmake/skewline)
configure_file(cmake/skewline-config.cmake.in skewline-config.cmake @ONLY)
write_basic_package_version_file(skewline-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/skewline-config.cmake ${PROJECT_BINARY_DIR}/skewline-config-version.cmake
  DESTINATION lib/cmake/skewline)
