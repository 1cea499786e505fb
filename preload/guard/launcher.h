/*
 * tlssep-launch, which the hooks start in place of a child that would escape them. It gets that
 * child's arguments and environment, and becomes the child if the child is exempt or can run
 * without IP sockets. It is a program of its own because posix_spawn() can run no code of ours in a
 * child, and because little is safe between vfork() and exec.
 */
#ifndef PRELOAD_GUARD_LAUNCHER_H
#define PRELOAD_GUARD_LAUNCHER_H

#define LAUNCHER_NAME "tlssep-launch"
#define LAUNCHER_VARIABLE "TLSSEP_LAUNCH" /* the path of the child */

#endif
