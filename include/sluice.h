/* What sluice.so exports. Written by cbindgen; do not edit. */

#ifndef SLUICE_H
#define SLUICE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/**
 * The server's object for a session.
 */
typedef void *SluiceThd;

/**
 * The server's objects for a session that is attached to no thread.
 */
typedef struct SluiceSeat {
  SluiceThd thd;
  /**
   * In performance_schema, or null.
   */
  void *instrument;
  /**
   * Whether it is in a resource group, which `nice` and the bits of `cpus` then describe.
   */
  bool is_bound;
  int nice;
  uint64_t cpus[16];
} SluiceSeat;

/**
 * A session between two commands. Its reply has been sent, nothing of its next request has been
 * read, its idle wait has begun, and its socket is in no epoll set of the giver's.
 */
typedef struct SluiceTransfer {
  uint32_t version;
  struct SluiceSeat seat;
  /**
   * Nanoseconds until it times out.
   */
  uint64_t timeout;
  /**
   * It has an open transaction or a lock.
   */
  bool is_holder;
  /**
   * 0 is auto, 1 high, 2 low and 3 an administrator's.
   */
  uint8_t priority;
  void *giver;
  /**
   * The taker calls this first. The socket's functions and the header hooks are then the
   * server's, but for a `before` that does nothing on MariaDB. The THD still points to the giver.
   */
  void (*let_go)(void *giver);
  /**
   * The taker calls this when no thread can be following that pointer any more.
   */
  void (*release)(void *giver);
} SluiceTransfer;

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

/**
 * What a copy of the library offers the others.
 */
typedef struct SluiceHandover {
  uint32_t version;
  /**
   * Such as "0.2.0".
   */
  const char *(*release)(void);
  /**
   * Writes up to `room` plugin declarations of the running family, without the end of the list.
   * Returns false, having written nothing, if this release refuses the server.
   */
  bool (*declare)(void *list, uintptr_t room);
  /**
   * Has this copy's exported declarations describe `to`. Returns the copy that they described
   * before, or null if `to` would not declare. A null `to` only asks.
   */
  const struct SluiceHandover *(*redirect)(const struct SluiceHandover *to);
  /**
   * `successor` has been installed. From now on sessions and calls of SQL functions go to it.
   */
  void (*retire)(const struct SluiceHandover *successor);
  /**
   * Whether `take` is worth calling.
   */
  bool (*is_adopting)(void);
  /**
   * Offers each idle session to the successor, on the calling thread. Busy ones follow by themselves.
   */
  void (*give_idle)(void);
  /**
   * Returns false, having called nothing, if the session must stay with the giver.
   */
  bool (*take)(const struct SluiceTransfer *transfer);
  /**
   * MySQL has one set of callbacks. The successor passes these on for threads that are not its own.
   */
  void (*wait_begin)(SluiceThd thd, int kind);
  void (*wait_end)(SluiceThd thd);
  /**
   * On MySQL a session's scheduler data starts with a pointer to its copy's `Handover`.
   */
  void (*killed)(SluiceThd thd);
  /**
   * At shutdown. Waits for the copy's threads to end.
   */
  void (*stop)(void);
  /**
   * On MariaDB, fills a table that an earlier copy has declared with so many columns.
   */
  int (*fill_table)(const char *name, uintptr_t columns, SluiceThd thd, void *table);
  /**
   * The SQL functions: 0 is count, 1 sum, 2 min and 3 max. The state that `function_init` leaves
   * is null, or starts with a pointer to the `Handover` that the other calls must go to.
   */
  bool (*function_init)(uint32_t function,
                        struct SluiceUdfInit *init,
                        struct SluiceUdfArguments *arguments,
                        char *message);
  int64_t (*function_count)(struct SluiceUdfInit *init,
                            struct SluiceUdfArguments *arguments,
                            uint8_t *is_null,
                            uint8_t *failed);
  const char *(*function_string)(uint32_t function,
                                 struct SluiceUdfInit *init,
                                 struct SluiceUdfArguments *arguments,
                                 unsigned long *length,
                                 uint8_t *is_null,
                                 uint8_t *failed);
  void (*function_deinit)(struct SluiceUdfInit *init);
} SluiceHandover;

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
 * Filled in when the library is loaded, and again by a later release, for which it has room.
 * An empty entry ends the list.
 */
extern struct SluiceMySqlPlugin _mysql_plugin_declarations_[16];

/**
 * 0, which every server refuses, unless the declarations are filled in.
 */
extern int _maria_plugin_interface_version_;

extern const int _maria_sizeof_struct_st_plugin_;

/**
 * As for MySQL's.
 */
extern struct SluiceMariaDbPlugin _maria_plugin_declarations_[16];

const struct SluiceHandover *sluice_handover(void);

/**
 * It unwinds the stack by force, which no `catch_unwind` or destructor of ours may meet.
 */
extern void pthread_exit(void *result);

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
