# Sets `_plugin_dir`: the one that was given, or else the server program's.

set(SLUICE_PLUGIN_DIR "" CACHE PATH
    "The server's plugin directory; empty to ask the server program")

# Sets `result` to the plugin directory that `mysqld` would use if started now.
#
# Even --help writes to the error log and data directory of the option files,
# which a running server owns. So only the options that matter are passed on.
function(ask_for_plugin_dir mysqld result)
  execute_process(
    COMMAND "${mysqld}" --print-defaults
    OUTPUT_VARIABLE defaults
    ERROR_VARIABLE complaints
    RESULT_VARIABLE status
    TIMEOUT 60)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR
      "${mysqld} --print-defaults failed (${status}): ${complaints}\n"
      "Name the plugin directory instead: -DSLUICE_PLUGIN_DIR=DIR")
  endif()
  # The options are printed unquoted, and a value may hold spaces.
  string(REGEX REPLACE "[ \n]+(--|$)" "\n\\1" defaults "${defaults}")
  string(REGEX MATCHALL "--(loose[-_])?(basedir|plugin[-_]dir)=[^\n]*"
         options "${defaults}")

  set(datadir "${PROJECT_BINARY_DIR}/empty-datadir")
  file(MAKE_DIRECTORY "${datadir}")
  execute_process(
    COMMAND "${mysqld}" --no-defaults ${options} "--datadir=${datadir}"
            --verbose --help
    OUTPUT_VARIABLE help
    ERROR_VARIABLE complaints
    TIMEOUT 60)
  file(REMOVE_RECURSE "${datadir}")
  if(NOT help MATCHES "\nplugin[-_]dir +(/[^\n]*)")
    message(FATAL_ERROR
      "${mysqld} --verbose --help shows no plugin directory. ${complaints}\n"
      "Name it instead: -DSLUICE_PLUGIN_DIR=DIR")
  endif()
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

if(SLUICE_PLUGIN_DIR)
  set(_plugin_dir "${SLUICE_PLUGIN_DIR}")
else()
  find_program(
    SLUICE_MYSQLD
    NAMES mariadbd mysqld NAMES_PER_DIR
    PATHS /usr/sbin /usr/libexec /usr/local/mysql/bin
    DOC "The server program to ask for its plugin directory")
  if(NOT SLUICE_MYSQLD)
    message(FATAL_ERROR
      "Found no mariadbd or mysqld. Name the server's plugin directory, which "
      "SELECT @@plugin_dir shows: -DSLUICE_PLUGIN_DIR=DIR")
  endif()
  ask_for_plugin_dir("${SLUICE_MYSQLD}" _plugin_dir)
endif()

if(NOT IS_ABSOLUTE "${_plugin_dir}")
  message(FATAL_ERROR "SLUICE_PLUGIN_DIR must be absolute: ${_plugin_dir}")
endif()
string(REGEX REPLACE "(.)/+$" "\\1" _plugin_dir "${_plugin_dir}")
message(STATUS "Plugin directory: ${_plugin_dir}")
