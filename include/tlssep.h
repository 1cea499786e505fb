/*
 * libtlssep: TLS with the keys and the verification outside the program.
 *
 * A context stands for one decorator, which does the TLS under the administrator's policy. A
 * descriptor stands for one verified connection. The caller allocates both.
 *
 * The library never prints, exits, raises SIGPIPE, installs a signal handler or starts a thread.
 * A blocking call carries on after a signal. Times are in milliseconds.
 *
 * Threads: any thread may make connections on a context. On one connection, one thread may read
 * (read, peek, poll) while another writes (write, sendfile, flush, shutdown). Nothing else may run
 * on a connection during its handshake or its close, nor on a context during its termination.
 *
 * Fork: a context works in a child, also after chroot and setuid, with the rights that it had at
 * init. A connection belongs to the process that made it: in a child, calls on it give
 * TLSSEP_STATUS_FORKED, and tlssep_close() only frees the child's copy.
 */
#ifndef TLSSEP_H
#define TLSSEP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TLSSEP_MAX_NAME_SIZE 256     /* of a peer's name, with its NUL */
#define TLSSEP_MAX_LANES 64          /* in one process, on one context */
#define TLSSEP_MAX_CONNECTIONS 16384 /* on one lane */
#define TLSSEP_MAX_SETS 64           /* in one process */
#define TLSSEP_MAX_SUPPLIED 500000   /* bytes of CAs, CRLs and keys in one call */

typedef enum {
	TLSSEP_STATUS_OK = 0,
	TLSSEP_STATUS_AGAIN,     /* the call would block: wait on notificationfd and repeat it */
	TLSSEP_STATUS_TIMEOUT,   /* a time limit ran out */
	TLSSEP_STATUS_TRUNCATED, /* the stream was cut: the peer did not end it with close_notify */
	TLSSEP_STATUS_CLOSED,    /* nothing more can be written: the peer left, or we shut down */
	TLSSEP_STATUS_UNTRUSTED, /* the peer's certificate is missing or fails the policy */
	TLSSEP_STATUS_REFUSED,   /* the peer refused us with an alert */
	TLSSEP_STATUS_PROTOCOL,  /* the peer's TLS is broken, or has nothing in common with ours */
	TLSSEP_STATUS_NETWORK,   /* tlssep_dial() could not resolve or reach the host */
	TLSSEP_STATUS_NAME,      /* the program gave something that is no host name or address */
	TLSSEP_STATUS_CONFIG,    /* a fault in the configuration, or in a CA file that it names */
	TLSSEP_STATUS_IDENTITY,  /* our own certificate or key is missing or unusable */
	TLSSEP_STATUS_DENIED,    /* the policy does not grant this to the caller */
	TLSSEP_STATUS_ISOLATION, /* this needs the setuid decorator or the service */
	TLSSEP_STATUS_FILE,      /* a file given to tlssep_sendfile() is unfit, or has shrunk */
	TLSSEP_STATUS_LIMIT,     /* out of descriptors, memory or connections */
	TLSSEP_STATUS_DIED,      /* its worker died; new connections get a new one */
	TLSSEP_STATUS_LOST,      /* the decorator is gone or never started: init again */
	TLSSEP_STATUS_VERSION,   /* the library and the decorator are of different versions */
	TLSSEP_STATUS_FORKED,    /* the connection belongs to another process */
	TLSSEP_STATUS_ABSENT,    /* the connection has no such fact */
	TLSSEP_STATUS_INVALID,   /* a bad argument, or a call at the wrong time */
	TLSSEP_STATUS_SYSTEM,    /* any other failure of a system call */
	TLSSEP_STATUS_CANCELLED  /* tlssep_cancel() has been called */
} tlssep_status_t;

typedef struct {
	void *opaque;
} tlssep_context_t;

typedef struct {
	/*
	 * For select, poll and epoll, level- or edge-triggered; never read, write or close it.
	 * Readable exactly when tlssep_read() would not block, and writable exactly when
	 * tlssep_write() would not. During a handshake it is neither, and then both until a call
	 * has collected the result. A connection in a set has -1 here.
	 */
	int notificationfd;
	void *opaque;
} tlssep_desc_t;

typedef struct {
	/* For select, poll and epoll, as tlssep_set_wait() says; never read, write or close it. */
	int fd;
	void *opaque;
} tlssep_set_t;

/* Errors */

/* A fixed description of a status. */
const char *tlssep_strerror(tlssep_status_t error);

/*
 * The cause of the calling thread's last failure, such as "certificate for a.test expired on
 * 2026-03-01": one line of printable ASCII, valid until that thread's next failure.
 * TLSSEP_STATUS_AGAIN is no failure and leaves it alone.
 */
const char *tlssep_detail(void);

/*
 * The same for a connection, whichever thread made the call. side is TLSSEP_WRITE for the last
 * failure of write, sendfile, flush or shutdown, and TLSSEP_READ for that of handshake, read, peek
 * or feed. It is valid until the next call on that side. For goroutines and coroutines.
 */
const char *tlssep_detail_of(tlssep_desc_t *desc, unsigned int side);

/* Contexts */

/*
 * Tries the service before the setuid decorator. That starts sooner, which suits a short program,
 * but the decorator then runs in the service's cgroup and namespaces.
 */
#define TLSSEP_PREFER_SERVICE 0x1UL

/* Zero means the default in every field, here and in tlssep_options_t. */
typedef struct {
	const char *profile;   /* selects a stanza, and must exist; default: $TLSSEP_PROFILE */
	unsigned int lanes;    /* workers that share this process's connections; default: 1 */
	const char *program;   /* the absolute path that selects stanzas; default: our own */
	unsigned long timeout; /* the limit on init itself; default: 30 seconds */

	/*
	 * One end of a SOCK_SEQPACKET socket pair, which stays the caller's to close. Where there
	 * is no syslog, the decorator sends each line of its log here, and drops those that do not
	 * fit.
	 */
	const int *log_socket;

	unsigned long flags; /* 0 or TLSSEP_PREFER_SERVICE */
	void *reserved[2];   /* must be zero */
} tlssep_context_options_t;

typedef enum {
	TLSSEP_MODE_SETUID = 1, /* the decorator runs as the tlssep user */
	TLSSEP_MODE_SERVICE,    /* the same, behind a socket */
	TLSSEP_MODE_SAME_USER   /* separate processes, but with the caller's own rights */
} tlssep_mode_t;

/*
 * Starts a decorator and has it load the policy. The caller's user, groups, program and profile
 * at this moment decide for good which stanzas and keys the context can use.
 */
tlssep_status_t tlssep_init(tlssep_context_t *context);
tlssep_status_t tlssep_init_with(tlssep_context_t *context,
                                 const tlssep_context_options_t *options);

/* Tells how the decorator runs (mode may be NULL), or gives TLSSEP_STATUS_LOST if it is gone. */
tlssep_status_t tlssep_mode(tlssep_context_t *context, tlssep_mode_t *mode);

/*
 * Tells whether a server could present the named identity now or, given NULL, each of its
 * default ones: granted, readable, a matching pair and within its dates. If there is no default,
 * one that is chosen by the SNI will do. It waits 30 seconds at most.
 */
tlssep_status_t tlssep_check_identity(tlssep_context_t *context, const char *identity);

/*
 * For launchers such as tlssep run: gives OK if, at init, the program's stanza set
 * exempt_from_run and so let it do its own TLS. Otherwise gives TLSSEP_STATUS_DENIED.
 */
tlssep_status_t tlssep_check_exempt(tlssep_context_t *context);

/*
 * Waits until this process's accepted bytes have been sent, and frees the context. Connections
 * that are still open are cut as by exit, and still need tlssep_close(). Other processes that
 * share the context go on. Harmless after a failed init. A slow peer is waited for as by
 * tlssep_close().
 */
tlssep_status_t tlssep_terminate(tlssep_context_t *context);

/* Making connections */

enum {
	TLSSEP_SERVER = 1 << 0,        /* take the server's side */
	TLSSEP_NONBLOCK = 1 << 1,      /* as if tlssep_setnonblock() had been called */
	TLSSEP_CLIENT_CERT = 1 << 2,   /* server: demand a verified client certificate */
	TLSSEP_OPTIONAL_CERT = 1 << 3, /* server: ask for one; admit none, but never a bad one */
	TLSSEP_NO_SOCKET = 1 << 4,     /* the program carries the ciphertext: see tlssep_feed() */
	TLSSEP_TLS13 = 1 << 5,         /* refuse TLS 1.2 */
	TLSSEP_EXPLAIN = 1 << 6,       /* client: only judge the server; see tlssep_info() */
	TLSSEP_NO_IDENTITY = 1 << 7, /* client: give DENIED if the policy has an identity for us */
	TLSSEP_NAMELESS = 1 << 8,    /* server: admit a verified client that has no name */
	TLSSEP_TIED = 1 << 9         /* once detached or relayed, it ends with this process */
};

/* The contents of a file, in PEM or DER. */
typedef struct {
	const void *data;
	size_t size;
} tlssep_bytes_t;

typedef struct {
	unsigned int flags;
	unsigned int handshake_timeout; /* default: 30 seconds */
	const char *expected_name;      /* as for tlssep_connect() and tlssep_accept() */
	const char *server_name;        /* client: the SNI, "" for none; default: expected_name */
	const char *alpn;               /* protocols, best first, such as "h2,http/1.1" */
	const char *identity;           /* the name of one of the stanza's identities */

	/*
	 * The program's own trust, up to TLSSEP_MAX_SUPPLIED bytes in all, copied by the call. The
	 * peer must satisfy each of ca, crl and pins as well as the policy. Where the policy lists
	 * the method "application", ca and pins also cast that vote, and the program may bring its
	 * own certificate and key. Elsewhere, either would give TLSSEP_STATUS_DENIED.
	 */
	tlssep_bytes_t ca, crl, certificate, key;
	const char *pins; /* "sha256//BASE64", or several joined by ";" */

	/* Cuts a detached or relayed connection once no byte has moved for this long. */
	unsigned long idle_timeout;

	/*
	 * Client: an open connection of this context whose session is to be offered, as an FTPS
	 * data connection must. Give the same options, and the other's port in expected_name. If
	 * the session does not fit or has ended, this is ignored. Do not close the other during the
	 * call.
	 */
	tlssep_desc_t *resume;

	/* For tlssep_start(): the connection's set, and what that is to report it by. */
	tlssep_set_t *set;
	void *set_data;
	void *reserved[4]; /* must be zero */
} tlssep_options_t;

/*
 * Makes a verified connection over a connected stream socket, as its client. The library owns
 * the socket from the call on, on failure too; take it out of any epoll set first.
 *
 * expected_name is a host name or an IP address, in any letter case, with or without a final
 * dot, brackets, a zone or a port. name is NULL or a buffer of TLSSEP_MAX_NAME_SIZE bytes, and
 * receives the verified name in its plain form. After a failure there is nothing to close.
 *
 * expected_name may also be a URI such as "spiffe://prod.example/db", which the certificate must
 * have exactly. Its host then selects the stanza, and no SNI is sent.
 */
tlssep_status_t tlssep_connect(tlssep_context_t *context, int file_descriptor,
                               const char *expected_name, char *name, tlssep_desc_t *desc);

/*
 * The same, as the server. Demands a verified client certificate if expected_name or name is
 * given, or the policy says so. name receives the certificate's first alternative name, or its
 * common name if it has none. expected_name must be that name or another alternative name.
 */
tlssep_status_t tlssep_accept(tlssep_context_t *context, int file_descriptor,
                              const char *expected_name, char *name, tlssep_desc_t *desc);

/*
 * Resolves host, connects to the first of its addresses that answers, and verifies it as host.
 * port is a number or a service name, used unless host has its own ("a.test:8443", "[::1]:443"),
 * and may then be NULL. options may be NULL. The call blocks, and handshake_timeout covers
 * connecting too; TLSSEP_NONBLOCK applies afterwards. After a failure there is nothing to close.
 */
tlssep_status_t tlssep_dial(tlssep_context_t *context, const char *host, const char *port,
                            const tlssep_options_t *options, tlssep_desc_t *desc);

/*
 * Begins a handshake and returns at once, owning the socket like tlssep_connect(). With
 * TLSSEP_NO_SOCKET, file_descriptor is -1. If it returns OK, desc needs tlssep_close(), whatever
 * becomes of the handshake; closing early cancels it.
 *
 * A worker's queue holds a few hundred requests. If it is full, this call, tlssep_sendfile() and
 * tlssep_relay() let the worker take one. If it takes none for a second, as when it has been
 * stopped, they give TLSSEP_STATUS_TIMEOUT, and from then on without waiting until it goes on.
 */
tlssep_status_t tlssep_start(tlssep_context_t *context, int file_descriptor,
                             const tlssep_options_t *options, tlssep_desc_t *desc);

/*
 * Gives the result of the handshake, waiting for it unless the connection is non-blocking.
 * The calls that read or write do this first, so no byte ever moves before the peer is verified.
 * The time limit holds with a stopped worker too, but only a worker can wake notificationfd.
 */
tlssep_status_t tlssep_handshake(tlssep_desc_t *desc);

/* Reading and writing */

/*
 * Reads at least one byte and at most buf_size, which must be positive. After all data has been
 * read, the end is one of: OK with zero bytes (clean), TLSSEP_STATUS_TRUNCATED,
 * TLSSEP_STATUS_DIED, or the error that broke the connection. Further reads repeat it.
 */
tlssep_status_t tlssep_read(tlssep_desc_t *desc, void *buf, int buf_size, int *num_read);

/* Like tlssep_read(), but the bytes stay to be read again. With buf NULL, it only counts them. */
tlssep_status_t tlssep_peek(tlssep_desc_t *desc, void *buf, int buf_size, int *num_read);

/*
 * Blocking, takes all the bytes. Non-blocking, takes what fits, like write(2), and gives
 * TLSSEP_STATUS_AGAIN only if nothing does. bytes_written may be NULL if the connection blocks;
 * it is set after a time-out or an error too. Bytes that were taken are sent even if the program
 * exits at once; a failure to send them comes back from a later call.
 */
tlssep_status_t tlssep_write(tlssep_desc_t *desc, const void *buf, int buf_size,
                             int *bytes_written);

/*
 * Sends length bytes of a regular file from offset, in order with the writes around it. The
 * decorator reads them, unless they are few; the caller keeps the descriptor, whose position does
 * not move. OK means that the whole range is taken, AGAIN or TIMEOUT that none is. The connection
 * is not writable until the range has been read, and a blocking call waits for that. A file that
 * turns out shorter breaks the connection with TLSSEP_STATUS_FILE.
 */
tlssep_status_t tlssep_sendfile(tlssep_desc_t *desc, int file_descriptor, uint64_t offset,
                                uint64_t length);

/*
 * Waits until all that was taken has reached the socket. Nothing needs a flush to be sent. After
 * AGAIN or TIMEOUT the connection is not writable until the flush is complete.
 */
tlssep_status_t tlssep_flush(tlssep_desc_t *desc);

/*
 * Ends our half of the stream cleanly, after all that was taken. Reading goes on. Never waits.
 * Afterwards, writability tells only about tlssep_flush().
 */
tlssep_status_t tlssep_shutdown(tlssep_desc_t *desc);

/*
 * Ends the connection cleanly and frees desc, whatever the result. Blocking, it waits until all
 * that was taken has reached the socket, and reports any failure to send it, a late refusal
 * included. Non-blocking, it returns at once and the decorator finishes the job. The connection
 * is cut only if the peer is dead, if the TLSSEP_CLOSE time limit runs out, if the peer takes
 * nothing for the policy's stall_timeout (15 minutes), or if the worker runs short of room and this
 * peer has taken nothing for longest.
 * close_notify may follow the return, so call tlssep_terminate() before a container ends. Harmless
 * on a descriptor that failed to connect or is already closed.
 */
tlssep_status_t tlssep_close(tlssep_desc_t *desc);

/*
 * Moves the ciphertext of a TLSSEP_NO_SOCKET connection, which is always non-blocking. Hands the
 * decorator in_size bytes from the peer (0 for none, TLSSEP_FEED_END once the transport has
 * ended), waits until it has done all that it can, and collects the bytes for the peer. So call
 * it after start, write, sendfile and shutdown too. TLSSEP_STATUS_AGAIN means that work is left:
 * send what was produced, read any plaintext, and call again with the input not yet consumed.
 * The connection's own errors come from the other calls. For a clean end, shut down and feed
 * before closing. Only one thread at a time may feed a connection. While a handshake waits for a
 * DNS look-up or a slow key, each call gives AGAIN after 20 milliseconds, perhaps with nothing
 * done. If the worker does not answer, each call gives AGAIN after a second or two.
 */
#define TLSSEP_FEED_END (-1)
tlssep_status_t tlssep_feed(tlssep_desc_t *desc, const void *in, int in_size, int *consumed,
                            void *out, int out_size, int *produced);

/* Plain descriptors */

/*
 * Finishes the handshake, frees desc whatever the result, and gives a blocking, close-on-exec UNIX
 * stream socket that carries the plaintext from here on. It works with read, write, poll, stdio,
 * fork and exec, and outlives the context and the process. Shutting it down or closing it ends our
 * half cleanly, under the limits of tlssep_close(). The peer's clean end reads as 0.
 * A cut stream or a dead worker gives one read ECONNRESET, after all the data; as with TCP, later
 * reads give 0 and writes give EPIPE. Do not shrink its buffers. If this call fails, the peer sees
 * a cut stream.
 */
tlssep_status_t tlssep_detach(tlssep_desc_t *desc, int *file_descriptor);

/*
 * The same, but the decorator carries the plaintext to and from the caller's own connected TCP or
 * UNIX stream socket, which the library owns from the call on. Half-closes pass both ways. A cut
 * stream resets a TCP socket, and a reset cuts the stream; a UNIX socket is only closed.
 * tlssep_terminate() waits for the end.
 *
 * With TLSSEP_TIED, tlssep_terminate() waits for a detached connection too. If the process exits
 * first, a connection of either kind is cut, and that is logged.
 */
tlssep_status_t tlssep_relay(tlssep_desc_t *desc, int file_descriptor);

/* Waiting */

enum { TLSSEP_READ = 1 << 0, TLSSEP_WRITE = 1 << 1, TLSSEP_CLOSE = 1 << 2 };

/* From now on, calls give TLSSEP_STATUS_AGAIN where they would wait. */
tlssep_status_t tlssep_setnonblock(tlssep_desc_t *desc);

/*
 * Limits how long each later call of the given kinds waits: TLSSEP_READ (read, peek),
 * TLSSEP_WRITE (write, sendfile, flush) and TLSSEP_CLOSE, joined with |. -1 is no limit, the
 * default, and 0 is non-blocking. A connection stays usable after a read or a write times out.
 */
tlssep_status_t tlssep_settimeout(tlssep_desc_t *desc, unsigned int calls, int timeout);

/*
 * Waits until a read would not block (OK), or gives TLSSEP_STATUS_TIMEOUT. A timeout of 0 only
 * looks, and one above INT_MAX is no limit.
 */
tlssep_status_t tlssep_poll(tlssep_desc_t *desc, unsigned int timeout);

/* The same for TLSSEP_READ, TLSSEP_WRITE or both. ready, unless NULL, tells which. -1: no limit. */
tlssep_status_t tlssep_wait(tlssep_desc_t *desc, unsigned int events, int timeout,
                            unsigned int *ready);

/*
 * Makes the calls that are blocked on the connection, and all later ones, give
 * TLSSEP_STATUS_CANCELLED. tlssep_close() is still needed, and then cuts the stream without
 * waiting. Any thread or signal handler may call this from the return of tlssep_start() until a
 * call that frees desc begins. A thread whose call it has cancelled may close at once.
 */
tlssep_status_t tlssep_cancel(tlssep_desc_t *desc);

/* Many connections */

typedef struct {
	void *data;          /* the connection's set_data */
	unsigned int events; /* TLSSEP_READ, TLSSEP_WRITE or both */
} tlssep_event_t;

/*
 * A set tells which of many connections are ready, from shared memory, so a busy program makes no
 * system call. A connection joins through the options of tlssep_start(), and leaves when it is
 * closed, detached or relayed. It has no notificationfd, and never blocks. One thread at a time may
 * use a set and start or close its connections. A set belongs to the process that made it.
 */
tlssep_status_t tlssep_set_open(tlssep_set_t *set);

/*
 * Gives up to capacity connections that may have become ready, waiting up to timeout for the first
 * (-1: no limit). count is 0 if the time ran out. As with edge-triggered epoll, a connection comes
 * when its handshake is over. It comes again for reading once a read has given TLSSEP_STATUS_AGAIN,
 * and for writing once a write, sendfile or flush has given that, or a write was short.
 *
 * In another event loop, call this with a timeout of 0 until count is 0. From then on the set's fd
 * is readable when there may be more.
 */
tlssep_status_t tlssep_set_wait(tlssep_set_t *set, tlssep_event_t *events, int capacity,
                                int timeout, int *count);

/* Frees the set. Connections that are still in it need tlssep_close(). Harmless if it is closed. */
tlssep_status_t tlssep_set_close(tlssep_set_t *set);

/* Facts */

typedef enum {
	TLSSEP_INFO_VERSION,       /* "TLSv1.2" or "TLSv1.3" */
	TLSSEP_INFO_CIPHER,        /* the IANA name, such as "TLS_AES_128_GCM_SHA256" */
	TLSSEP_INFO_GROUP,         /* of the key exchange, such as "x25519" */
	TLSSEP_INFO_ALPN,          /* the agreed protocol */
	TLSSEP_INFO_SERVER_NAME,   /* the SNI, in lower case */
	TLSSEP_INFO_PEER_NAME,     /* the verified name */
	TLSSEP_INFO_METHODS,       /* the methods that passed, such as "ca,self-signed" */
	TLSSEP_INFO_RESUMED,       /* "yes" or "no" */
	TLSSEP_INFO_LOCAL_ADDRESS, /* "127.0.0.1:443" or "[::1]:443" */
	TLSSEP_INFO_PEER_ADDRESS,  /* the same */
	TLSSEP_INFO_MODE,          /* "setuid", "service" or "same-user" */
	TLSSEP_INFO_PEER_CHAIN,    /* bytes: DER certificates end to end as sent, the leaf first */
	TLSSEP_INFO_CHANNEL_BINDING, /* bytes: the 32 of RFC 9266's tls-exporter */
	TLSSEP_INFO_EXPLANATION,     /* bytes: see below */
	TLSSEP_INFO_PEER_SUBJECT, /* of a client: RFC 2253 text, which may be longer than a name */
	TLSSEP_INFO_PEER_COMMON_NAME, /* of a client, in UTF-8 */
	TLSSEP_INFO_PEER_SERIAL,      /* of a client, in upper-case hex */
	TLSSEP_INFO_PEER_NAMES        /* bytes: each verified name of a client, and a newline */
} tlssep_info_t;

/*
 * Copies a fact about a connection whose handshake has succeeded, and does not wait. Text ends
 * with a NUL and fits in TLSSEP_MAX_NAME_SIZE bytes. length, unless NULL, receives the size
 * without any NUL, also when buf is too small (TLSSEP_STATUS_LIMIT). TLSSEP_STATUS_ABSENT: there
 * is no such fact, as with no ALPN, no client certificate or a socket that is not IP.
 *
 * A TLSSEP_EXPLAIN connection resumes nothing, stores no first-use key and carries no data. Its
 * chain and its explanation are there after a failed handshake too, so tlssep_dial() gives OK once
 * it has reached the host, and tlssep_handshake() gives the verdict. The explanation is lines of
 * printable ASCII with tabs between fields: "stanza" and FILE:LINE; "enough" and a number;
 * "required" and a method; "vote", a method or "revocation", "pass", "fail" or "veto", and why;
 * "waived" and a fault of name or date that a host's own key has excused; "chain" and
 * "incomplete", if the peer has left out an intermediate.
 */
tlssep_status_t tlssep_info(tlssep_desc_t *desc, tlssep_info_t fact, void *buf, size_t buf_size,
                            size_t *length);

/* Signing for another TLS stack */

#define TLSSEP_MAX_SIGNATURE_SIZE 2048

typedef struct {
	void *opaque;
} tlssep_key_t;

enum {
	TLSSEP_KEY_CLIENT = 1 << 0, /* tlssep_key_open(): a client's identity, not a server's */
	TLSSEP_KEY_PSS = 1 << 1 /* tlssep_key_sign(): RSA-PSS, with a salt as long as the hash */
};

/*
 * Opens an identity that the policy grants with "signing = true". identity is its name, or NULL
 * for the default one. The key stays in the decorator, and works in any thread, and after fork,
 * chroot and setuid. Use it only while its context is open.
 *
 * public_key is NULL for the identity's current key. A program that already has a certificate
 * gives its SubjectPublicKeyInfo in DER, and gets the key that belongs to it: the current one, or
 * one that a renewal has replaced within the last day. Otherwise it gets TLSSEP_STATUS_IDENTITY.
 * An open key never changes, so after a renewal it signs for one more day at most.
 *
 * This call and tlssep_key_sign() wait 30 seconds at most. If the decorator is gone, they start
 * another for the same program and profile, with the rights and the environment that the process
 * has by then. If that fails, they give TLSSEP_STATUS_LOST, and try again a second later.
 */
tlssep_status_t tlssep_key_open(tlssep_context_t *context, const char *identity, unsigned int flags,
                                const tlssep_bytes_t *public_key, tlssep_key_t *key);

/* Gives the key's DER certificates end to end, the leaf first. They last until it is closed. */
tlssep_status_t tlssep_key_chain(const tlssep_key_t *key, tlssep_bytes_t *chain);

/*
 * Signs a whole message, not its hash. That must be what a TLS 1.3 handshake, or a TLS 1.2 one
 * with ECDHE, has the key's role sign; anything else gives TLSSEP_STATUS_DENIED. digest is
 * "SHA224", "SHA256", "SHA384" or "SHA512", or NULL for EdDSA. length receives the signature's
 * size, also when capacity is too small (TLSSEP_STATUS_LIMIT).
 */
tlssep_status_t tlssep_key_sign(const tlssep_key_t *key, const char *digest, unsigned int flags,
                                const void *message, size_t message_size, void *signature,
                                size_t capacity, size_t *length);

/* Frees the key. Harmless after a failed open, and after its context has been terminated. */
tlssep_status_t tlssep_key_close(tlssep_key_t *key);

#ifdef __cplusplus
}
#endif

#endif
