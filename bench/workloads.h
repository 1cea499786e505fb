#ifndef WORKLOADS_H
#define WORKLOADS_H

/* One thread's part at each end. The client calls timing_begin() and timing_end() once. */
struct workload {
	const char *name;
	void (*server)(void);
	void (*client)(void);
};

/* NULL if there is none of that name. Otherwise prepares the data that it will send. */
const struct workload *workload_prepare(const char *name);

/* requests.c */
void requests_server(void);
void requests_client(void);

/* main.c */
void await_driver(void);
void timing_begin(void);
void timing_end(void);
void count_resumed(void);

#endif
