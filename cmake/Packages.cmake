# The .deb and the .tar.gz. Neither holds a script or a file that a server reads
# by itself, so neither restarts a server or turns the plugin on.

# The archive fits any server, so its library lies at the top.
install(
  FILES "${_library}"
  DESTINATION .
  RENAME sluice.so
  COMPONENT archive
  EXCLUDE_FROM_ALL)
# Debian's name for the licence.
install(
  FILES LICENSE
  DESTINATION share/doc/sluice
  RENAME copyright
  COMPONENT debian
  EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CPACK_PACKAGE_FILE_NAME
    "sluice-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_CONTACT "The Sluice authors" CACHE STRING
    "The Maintainer field of the .deb")
set(CPACK_PACKAGE_DESCRIPTION
    "Loads into a running MySQL or MariaDB server, by INSTALL PLUGIN.
Installing this package does not turn it on, and restarts no server.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_ENHANCES "mariadb-server, mysql-server")

set(CPACK_SLUICE_LIBRARY "${_library}")
set(CPACK_PROJECT_CONFIG_FILE "${CMAKE_CURRENT_LIST_DIR}/EachPackage.cmake")
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/BeforePacking.cmake")
include(CPack)
