# Builds with Cargo, installs and packages. See docs/install.md.
cmake_minimum_required(VERSION 3.21)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)
file(STRINGS Cargo.toml _version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" _version "${_version}")
project(
  sluice
  VERSION "${_version}"
  DESCRIPTION "Thread pool plugin for MySQL and MariaDB"
  LANGUAGES NONE)

include(cmake/PluginDir.cmake)
include(cmake/Library.cmake)

install(SCRIPT cmake/MakeDirectory.cmake ALL_COMPONENTS)

configure_file(cmake/InstallPlugin.cmake.in InstallPlugin.cmake @ONLY)
install(SCRIPT "${PROJECT_BINARY_DIR}/InstallPlugin.cmake" COMPONENT plugin)

if(_check)
  install(
    CODE [[sluice_make_directory("${CMAKE_INSTALL_PREFIX}/bin")]]
    COMPONENT extras)
  install(
    PROGRAMS "${_check}"
    DESTINATION bin
    RENAME sluice-check
    COMPONENT extras)
endif()

install(
  CODE [[sluice_make_directory("${CMAKE_INSTALL_PREFIX}/share/doc/sluice")
         sluice_make_directory("${CMAKE_INSTALL_PREFIX}/share/sluice")]]
  COMPONENT extras)
install(FILES README.md LICENSE DESTINATION share/doc/sluice COMPONENT extras)
install(DIRECTORY docs DESTINATION share/doc/sluice COMPONENT extras)
install(
  FILES packaging/sluice.cnf packaging/alerts.yml packaging/dashboard.json
  DESTINATION share/sluice
  COMPONENT extras)
install(DIRECTORY sql DESTINATION share/sluice COMPONENT extras)
# mysql-test-run misreads a hyphen in the path of a suite.
install(DIRECTORY mysql-test/ DESTINATION share/sluice/suite COMPONENT extras)

include(cmake/Packages.cmake)
