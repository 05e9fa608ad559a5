# CPack creates the package's usr/ itself, under the builder's umask.
execute_process(
  COMMAND chmod -R u=rwX,go=rX "${CPACK_TEMPORARY_DIRECTORY}"
  COMMAND_ERROR_IS_FATAL ANY)
