# CPack reads this once for each kind of package, when the library is built.

if(NOT EXISTS "${CPACK_SLUICE_LIBRARY}")
  message(FATAL_ERROR
    "${CPACK_SLUICE_LIBRARY} is missing: run cmake --build first")
endif()

# Sets `result` to the oldest glibc that can load `library`.
function(oldest_glibc library result)
  execute_process(
    COMMAND readelf --version-info "${library}"
    OUTPUT_VARIABLE needs
    COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "GLIBC_[0-9.]+" versions "${needs}")
  if(NOT versions)
    message(FATAL_ERROR "${library} names no version of glibc")
  endif()
  list(SORT versions COMPARE NATURAL)
  list(GET versions -1 newest)
  string(REPLACE GLIBC_ "" newest "${newest}")
  set(${result} "${newest}" PARENT_SCOPE)
endfunction()

if(CPACK_GENERATOR STREQUAL "DEB")
  oldest_glibc("${CPACK_SLUICE_LIBRARY}" glibc)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${glibc}), libgcc-s1")
  set(_components plugin extras debian)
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
