/* Noticing that the decorator, or a library such as OpenSSL, has been upgraded since it started. */
#ifndef STATUS_UPGRADE_H
#define STATUS_UPGRADE_H

/* The path of a file whose code we run and that is no longer on disk, or NULL. Free it. */
char *find_replaced_code(void);

#endif
