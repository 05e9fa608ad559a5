/* What sluice.so exports. Written by cbindgen; do not edit. */

#ifndef SLUICE_H
#define SLUICE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/**
 * What a loadable function tells the server about its result.
 */
typedef struct SluiceUdfInit {
  bool maybe_null;
  unsigned int decimals;
  unsigned long max_length;
  void *state;
  bool is_constant;
  void *extension;
} SluiceUdfInit;

typedef struct SluiceUdfArguments {
  unsigned int count;
  /**
   * A function's `init` may change these, and the server then converts.
   */
  int *kinds;
  /**
   * Null for NULL.
   */
  char **values;
  unsigned long *lengths;
  char *maybe_null;
  const char **names;
  unsigned long *name_lengths;
  void *extension;
} SluiceUdfArguments;

typedef void *SluiceFrame;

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

typedef struct SluiceText {
  const uint8_t *start;
  uintptr_t length;
} SluiceText;

/**
 * A `COM_DATA` for a statement without parameters.
 */
typedef struct SluiceCommand {
  struct SluiceText _0;
  uintptr_t _1[8];
} SluiceCommand;

/**
 * A place in a level's order; the least goes first.
 */
typedef uint64_t SluiceTag;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * 0, which every server refuses, unless the declarations are filled in.
 */
extern int _mysql_plugin_interface_version_;

extern const int _mysql_sizeof_struct_st_plugin_;

/**
 * Filled in when the library is loaded. The empty entry ends the list.
 */
extern struct SluiceMySqlPlugin _mysql_plugin_declarations_[2];

/**
 * 0, which every server refuses, unless the declarations are filled in.
 */
extern int _maria_plugin_interface_version_;

extern const int _maria_sizeof_struct_st_plugin_;

/**
 * Filled in when the library is loaded. The empty entry ends the list.
 */
extern struct SluiceMariaDbPlugin _maria_plugin_declarations_[5];

bool parallel_count_init(struct SluiceUdfInit *init,
                         struct SluiceUdfArguments *arguments,
                         char *message);

int64_t parallel_count(struct SluiceUdfInit *init,
                       struct SluiceUdfArguments *arguments,
                       uint8_t *is_null,
                       uint8_t *failed);

void parallel_count_deinit(struct SluiceUdfInit *init);

bool parallel_sum_init(struct SluiceUdfInit *init,
                       struct SluiceUdfArguments *arguments,
                       char *message);

const char *parallel_sum(struct SluiceUdfInit *init,
                         struct SluiceUdfArguments *arguments,
                         char *_buffer,
                         unsigned long *length,
                         uint8_t *is_null,
                         uint8_t *failed);

void parallel_sum_deinit(struct SluiceUdfInit *init);

bool parallel_min_init(struct SluiceUdfInit *init,
                       struct SluiceUdfArguments *arguments,
                       char *message);

const char *parallel_min(struct SluiceUdfInit *init,
                         struct SluiceUdfArguments *arguments,
                         char *_buffer,
                         unsigned long *length,
                         uint8_t *is_null,
                         uint8_t *failed);

void parallel_min_deinit(struct SluiceUdfInit *init);

bool parallel_max_init(struct SluiceUdfInit *init,
                       struct SluiceUdfArguments *arguments,
                       char *message);

const char *parallel_max(struct SluiceUdfInit *init,
                         struct SluiceUdfArguments *arguments,
                         char *_buffer,
                         unsigned long *length,
                         uint8_t *is_null,
                         uint8_t *failed);

void parallel_max_deinit(struct SluiceUdfInit *init);

extern int _Unwind_Backtrace(int (*visit)(SluiceFrame, void*), void *data);

extern uintptr_t _Unwind_GetRegionStart(SluiceFrame frame);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SLUICE_H */
