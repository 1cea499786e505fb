#ifndef CLI_RUN_HEAD_START_H
#define CLI_RUN_HEAD_START_H

/* Starts a decorator for the program that we are about to become. Failure only costs it time. */
void head_start(void);

#endif
