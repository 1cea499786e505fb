/* The three forms in which tlssep status prints a survey. */
#ifndef CLI_STATUS_SHOW_H
#define CLI_STATUS_SHOW_H

#include "cli/status/survey.h"

void show_table(const struct survey *survey, bool with_connections);
void show_json(const struct survey *survey, bool with_connections);

/* Prometheus's text format. This also asks the agent for the stored counters. */
void show_metrics(const struct survey *survey);

#endif
