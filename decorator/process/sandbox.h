/* What each process may still ask of the kernel. */
#ifndef DECORATOR_PROCESS_SANDBOX_H
#define DECORATOR_PROCESS_SANDBOX_H

#include <stddef.h>

enum sandbox { SANDBOX_SPAWNER, SANDBOX_KEEPER, SANDBOX_WORKER, SANDBOX_RESOLVER };

void enter_sandbox_or_die(enum sandbox sandbox);

/* Where the kernel has Landlock: no execution, and no writing but to these paths, if any. */
void confine_files_or_die(const char *state_directory, const char *status_directory,
                          const char *const *devices, size_t count);

#endif
