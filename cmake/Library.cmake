# Sets `_library` to the file to install, and builds it unless one was given.

set(SLUICE_LIBRARY "" CACHE FILEPATH
    "A libsluice.so to install; empty to build one with Cargo")

if(SLUICE_LIBRARY)
  get_filename_component(_library "${SLUICE_LIBRARY}" REALPATH)
  if(NOT EXISTS "${_library}" OR IS_DIRECTORY "${_library}")
    message(FATAL_ERROR "SLUICE_LIBRARY is not a file: ${SLUICE_LIBRARY}")
  endif()
  return()
endif()

find_program(SLUICE_CARGO cargo PATHS "$ENV{HOME}/.cargo/bin" DOC "Cargo")
if(NOT SLUICE_CARGO)
  message(FATAL_ERROR
    "Found no cargo. Install Rust 1.95 or later, or name a built library: "
    "-DSLUICE_LIBRARY=/path/to/libsluice.so")
endif()

set(_library "${PROJECT_BINARY_DIR}/cargo/release/libsluice.so")
add_custom_target(
  sluice ALL
  COMMAND "${SLUICE_CARGO}" build --release --locked --package sluice
          --target-dir "${PROJECT_BINARY_DIR}/cargo"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building libsluice.so"
  USES_TERMINAL VERBATIM)
