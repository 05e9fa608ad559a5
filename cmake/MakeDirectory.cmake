# For use while installing.

# Creates what is missing of `dir`, so that the server's user can enter it
# whatever the umask. CMake's own setting for this is subject to the umask.
function(sluice_make_directory dir)
  execute_process(
    COMMAND sh -c [[umask 022 && mkdir -p "$0"]] "$ENV{DESTDIR}${dir}"
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()
