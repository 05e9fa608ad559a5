/* What sluice.so exports. Written by cbindgen; do not edit. */

#ifndef SLUICE_H
#define SLUICE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/**
 * Takes the server's record of the plugin; returns 0 for success.
 */
typedef int (*SluicePluginHook)(void *plugin);

/**
 * Begins as `MariaDbStatus` does.
 */
typedef struct SluiceMySqlStatus {
  const char *name;
  void *value;
  int kind;
  int scope;
} SluiceMySqlStatus;

typedef struct SluiceVariableHeader {
  int flags;
  const char *name;
  const char *comment;
  /**
   * Null selects the server's own range check.
   */
  const void *check;
  /**
   * Null selects a plain store.
   */
  const void *update;
} SluiceVariableHeader;

typedef struct SluiceMySqlPlugin {
  int kind;
  int *info;
  const char *name;
  const char *author;
  const char *description;
  int license;
  SluicePluginHook init;
  SluicePluginHook check_uninstall;
  SluicePluginHook deinit;
  unsigned int version;
  struct SluiceMySqlStatus *status_vars;
  struct SluiceVariableHeader **system_vars;
  void *reserved;
  unsigned long flags;
} SluiceMySqlPlugin;

typedef struct SluiceMariaDbStatus {
  const char *name;
  void *value;
  int kind;
} SluiceMariaDbStatus;

typedef struct SluiceMariaDbPlugin {
  int kind;
  int *info;
  const char *name;
  const char *author;
  const char *description;
  int license;
  SluicePluginHook init;
  SluicePluginHook deinit;
  unsigned int version;
  struct SluiceMariaDbStatus *status_vars;
  struct SluiceVariableHeader **system_vars;
  const char *version_info;
  unsigned int maturity;
} SluiceMariaDbPlugin;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

extern const int _mysql_plugin_interface_version_;

extern const int _mysql_sizeof_struct_st_plugin_;

/**
 * Filled in when the library is loaded. The empty entry ends the list.
 */
extern struct SluiceMySqlPlugin _mysql_plugin_declarations_[2];

extern const int _maria_plugin_interface_version_;

extern const int _maria_sizeof_struct_st_plugin_;

/**
 * Filled in when the library is loaded. The empty entry ends the list.
 */
extern struct SluiceMariaDbPlugin _maria_plugin_declarations_[2];

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SLUICE_H */
