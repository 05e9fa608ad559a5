# CPack reads this once for each kind of package, when the library is built.

if(NOT EXISTS "${CPACK_SLUICE_LIBRARY}")
  message(FATAL_ERROR
    "${CPACK_SLUICE_LIBRARY} is missing: run cmake --build first")
endif()

# Sets `result` to the oldest glibc that can load the files after it.
function(oldest_glibc result)
  execute_process(
    COMMAND readelf --version-info ${ARGN}
    OUTPUT_VARIABLE needs
    COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "GLIBC_[0-9.]+" versions "${needs}")
  if(NOT versions)
    message(FATAL_ERROR "${ARGN} names no version of glibc")
  endif()
  list(SORT versions COMPARE NATURAL)
  list(GET versions -1 newest)
  string(REPLACE GLIBC_ "" newest "${newest}")
  set(${result} "${newest}" PARENT_SCOPE)
endfunction()

# The library may have been built for another machine than this one.
file(READ "${CPACK_SLUICE_LIBRARY}" _elf_machine OFFSET 18 LIMIT 2 HEX)
if(_elf_machine STREQUAL "3e00")
  set(CPACK_RPM_PACKAGE_ARCHITECTURE x86_64)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE amd64)
elseif(_elf_machine STREQUAL "b700")
  set(CPACK_RPM_PACKAGE_ARCHITECTURE aarch64)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
else()
  message(FATAL_ERROR "${CPACK_SLUICE_LIBRARY} is for neither x86-64 nor arm64")
endif()
set(CPACK_PACKAGE_FILE_NAME
    "sluice-${CPACK_PACKAGE_VERSION}-linux-${CPACK_RPM_PACKAGE_ARCHITECTURE}")

if(CPACK_GENERATOR STREQUAL "DEB")
  oldest_glibc(glibc "${CPACK_SLUICE_LIBRARY}" ${CPACK_SLUICE_CHECK})
  # The second name is Debian 10's.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${glibc}), libgcc-s1 | libgcc1")
  set(_components plugin extras debian)
elseif(CPACK_GENERATOR STREQUAL "RPM")
  oldest_glibc(glibc "${CPACK_SLUICE_LIBRARY}" ${CPACK_SLUICE_CHECK})
  set(CPACK_RPM_PACKAGE_REQUIRES "glibc >= ${glibc}, libgcc_s.so.1()(64bit)")
  set(_components rpm extras)
else()
  # Never `plugin`: these generators would write to its real, absolute path.
  set(_components archive extras)
endif()

list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 _build_dir)
set(CPACK_INSTALL_CMAKE_PROJECTS "")
foreach(component IN LISTS _components)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS
       "${_build_dir}" sluice ${component} /)
endforeach()
