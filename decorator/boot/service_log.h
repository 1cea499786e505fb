/*
 * Where there is no syslog, the service logs to its standard error. Keepers send their lines to
 * SERVICE_LOG_FD without waiting, and only the listener writes them out.
 */
#ifndef BOOT_SERVICE_LOG_H
#define BOOT_SERVICE_LOG_H

/* Makes SERVICE_LOG_FD, and gives the socket on which its lines arrive. */
int service_log_open_or_die(void);

/* Copies a line, if one has arrived. The caller must arrange for a write to be interrupted. */
void service_log_copy(int lines);

#endif
