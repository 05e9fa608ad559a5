# The .deb, the .rpm and the .tar.gz. None holds a script or a file that a server
# reads by itself, so none restarts a server or turns the plugin on.

set(SLUICE_NOTICES "" CACHE FILEPATH
    "The licences of the crates in the programs, to go with the manual")
if(SLUICE_NOTICES)
  given_file(SLUICE_NOTICES _notices)
  install(
    FILES "${_notices}"
    DESTINATION share/doc/sluice
    RENAME NOTICES
    COMPONENT extras)
endif()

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

# Where the vendors' RPMs look, and a link for Red Hat's own MariaDB.
install(
  FILES "${_library}"
  DESTINATION lib64/mysql/plugin
  RENAME sluice.so
  COMPONENT rpm
  EXCLUDE_FROM_ALL)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/link")
file(CREATE_LINK ../../mysql/plugin/sluice.so
     "${PROJECT_BINARY_DIR}/link/sluice.so" SYMBOLIC)
install(
  FILES "${PROJECT_BINARY_DIR}/link/sluice.so"
  DESTINATION lib64/mariadb/plugin
  COMPONENT rpm
  EXCLUDE_FROM_ALL)

# RPM is made only on request, since it needs rpmbuild.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CPACK_PACKAGE_CONTACT "The Sluice authors" CACHE STRING
    "The Maintainer field of the .deb")
set(CPACK_PACKAGE_DESCRIPTION
    "Loads into a running MySQL or MariaDB server, by INSTALL PLUGIN.
Installing this package does not turn it on, and restarts no server.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_ENHANCES "mariadb-server, mysql-server")

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE GPL-2.0-only)
set(CPACK_RPM_PACKAGE_GROUP Applications/Databases)
set(CPACK_RPM_PACKAGE_VENDOR "${CPACK_PACKAGE_CONTACT}")
set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_RPM_PACKAGE_AUTOREQPROV no)
# These are the server's.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib64/mysql /usr/lib64/mysql/plugin
    /usr/lib64/mariadb /usr/lib64/mariadb/plugin)
# The programs go in as they are, and every rpm can read gzip.
set(CPACK_RPM_SPEC_MORE_DEFINE
    "%define __os_install_post %{nil}
%define _build_id_links none
%define _buildhost localhost")
set(CPACK_RPM_COMPRESSION_TYPE gzip)

set(CPACK_SLUICE_LIBRARY "${_library}")
set(CPACK_SLUICE_CHECK "${_check}")
set(CPACK_PROJECT_CONFIG_FILE "${CMAKE_CURRENT_LIST_DIR}/EachPackage.cmake")
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/BeforePacking.cmake")
include(CPack)
