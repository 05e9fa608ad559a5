# Sets `_library` and `_check` to the files to install, and builds them unless a
# library was given. Then `_check` is empty, unless it was given too.

set(SLUICE_LIBRARY "" CACHE FILEPATH
    "A libsluice.so to install; empty to build one with Cargo")
set(SLUICE_CHECK "" CACHE FILEPATH
    "A sluice-check to install with SLUICE_LIBRARY")

# Sets `result` to the file that the variable `option` names.
function(given_file option result)
  get_filename_component(path "${${option}}" REALPATH)
  if(NOT EXISTS "${path}" OR IS_DIRECTORY "${path}")
    message(FATAL_ERROR "${option} is not a file: ${${option}}")
  endif()
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

if(SLUICE_LIBRARY)
  given_file(SLUICE_LIBRARY _library)
  if(SLUICE_CHECK)
    given_file(SLUICE_CHECK _check)
  endif()
  return()
elseif(SLUICE_CHECK)
  message(FATAL_ERROR "SLUICE_CHECK needs SLUICE_LIBRARY")
endif()

find_program(SLUICE_CARGO cargo PATHS "$ENV{HOME}/.cargo/bin" DOC "Cargo")
if(NOT SLUICE_CARGO)
  message(FATAL_ERROR
    "Found no cargo. Install Rust 1.95 or later, or name a built library: "
    "-DSLUICE_LIBRARY=/path/to/libsluice.so")
endif()

set(_library "${PROJECT_BINARY_DIR}/cargo/release/libsluice.so")
set(_check "${PROJECT_BINARY_DIR}/cargo/tool/sluice-check")
add_custom_target(
  sluice ALL
  COMMAND "${SLUICE_CARGO}" build --release --locked --package sluice
          --target-dir "${PROJECT_BINARY_DIR}/cargo"
  COMMAND "${SLUICE_CARGO}" build --profile tool --locked --package sluice-check
          --target-dir "${PROJECT_BINARY_DIR}/cargo"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building libsluice.so and sluice-check"
  USES_TERMINAL VERBATIM)
