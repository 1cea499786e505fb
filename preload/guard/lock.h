/*
 * One lock for the guard's tables. It is free in a forked child. Unlike process_lock(), it is never
 * held across a call that may wait or reach a hook.
 */
#ifndef PRELOAD_GUARD_LOCK_H
#define PRELOAD_GUARD_LOCK_H

void guard_lock(void);
void guard_unlock(void);

#endif
