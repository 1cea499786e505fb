/*
 * The calls of tlssep.h. _native.pyi lists them.
 *
 * Connections never block, and we call them with the GIL held, which keeps the library's rules for
 * threads. Only Connection.wait() sleeps on one.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <tlssep.h>

typedef struct {
	PyObject base;
	tlssep_desc_t desc;
	unsigned waiters; /* While a thread is in wait(), desc must stay open. */
	bool closed;
} Connection;

static tlssep_context_t context;
static PyObject *errors, *connection_type;

static PyObject *raise_status(tlssep_status_t status)
{
	PyObject *error = PyObject_CallMethod(errors, "make_error", "is", status, tlssep_detail());

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

static PyObject *result(tlssep_status_t status, int count)
{
	if (status == TLSSEP_STATUS_AGAIN)
		Py_RETURN_NONE;
	return status == TLSSEP_STATUS_OK ? PyLong_FromLong(count) : raise_status(status);
}

/* The socket is detached last, so it is always either the caller's or the library's. */
static PyObject *connection_start(Connection *self, PyObject *arguments)
{
	tlssep_options_t options = { 0 };
	PyObject *socket, *set, *key;

	if (!PyArg_ParseTuple(arguments, "OzOOIIzzzz#z#", &socket, &options.expected_name, &set,
	                      &key, &options.flags, &options.handshake_timeout, &options.alpn,
	                      &options.identity, &options.pins, &options.ca.data, &options.ca.size,
	                      &options.crl.data, &options.crl.size))
		return NULL;
	options.flags |= TLSSEP_NONBLOCK;
	options.set = set == Py_None ? NULL : PyCapsule_GetPointer(set, "set");
	options.set_data = PyLong_AsVoidPtr(key);

	PyObject *detached = PyObject_CallMethod(socket, "detach", NULL);
	if (!detached)
		return NULL;
	tlssep_status_t status =
		tlssep_start(&context, (int)PyLong_AsLong(detached), &options, &self->desc);
	Py_DECREF(detached);
	return result(status, 0);
}

static PyObject *connection_handshake(Connection *self, PyObject *unused)
{
	return result(tlssep_handshake(&self->desc), 0);
}

static PyObject *connection_flush(Connection *self, PyObject *unused)
{
	return result(tlssep_flush(&self->desc), 0);
}

static PyObject *connection_shutdown(Connection *self, PyObject *unused)
{
	return result(tlssep_shutdown(&self->desc), 0);
}

static PyObject *connection_cancel(Connection *self, PyObject *unused)
{
	tlssep_cancel(&self->desc);
	Py_RETURN_NONE;
}

static PyObject *connection_fileno(Connection *self, PyObject *unused)
{
	return PyLong_FromLong(self->closed ? -1 : self->desc.notificationfd);
}

/* Counting first spares a small message a large allocation. */
static PyObject *connection_recv(Connection *self, PyObject *argument)
{
	Py_ssize_t limit = PyNumber_AsSsize_t(argument, NULL);
	int size, count;

	if (PyErr_Occurred())
		return NULL;
	tlssep_status_t status = tlssep_peek(&self->desc, NULL, (int)Py_MIN(limit, INT_MAX), &size);
	if (status != TLSSEP_STATUS_OK)
		return result(status, 0);
	PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
	if (!bytes || size == 0)
		return bytes;

	status = tlssep_read(&self->desc, PyBytes_AsString(bytes), size, &count);
	if (status == TLSSEP_STATUS_OK && count == size)
		return bytes;
	Py_DECREF(bytes);
	return raise_status(status == TLSSEP_STATUS_OK ? TLSSEP_STATUS_DIED : status);
}

static PyObject *connection_recv_into(Connection *self, PyObject *argument)
{
	Py_buffer view;
	int count;

	if (PyObject_GetBuffer(argument, &view, PyBUF_WRITABLE) < 0)
		return NULL;
	tlssep_status_t status =
		tlssep_read(&self->desc, view.buf, (int)Py_MIN(view.len, INT_MAX), &count);
	PyBuffer_Release(&view);
	return result(status, count);
}

static PyObject *connection_send(Connection *self, PyObject *argument)
{
	Py_buffer view;
	int count;

	if (PyObject_GetBuffer(argument, &view, PyBUF_SIMPLE) < 0)
		return NULL;
	tlssep_status_t status =
		tlssep_write(&self->desc, view.buf, (int)Py_MIN(view.len, INT_MAX), &count);
	PyBuffer_Release(&view);
	return result(status, count);
}

static PyObject *connection_info(Connection *self, PyObject *argument)
{
	static char buffer[128 * 1024]; /* No fact is this long. */
	size_t size;
	int fact;

	if (!PyArg_Parse(argument, "i", &fact))
		return NULL;
	tlssep_status_t status = tlssep_info(&self->desc, fact, buffer, sizeof buffer, &size);
	if (status != TLSSEP_STATUS_OK && status != TLSSEP_STATUS_ABSENT)
		return raise_status(status);
	return PyBytes_FromStringAndSize(buffer, (Py_ssize_t)size);
}

/* Unlike tlssep_wait(), this returns at a signal, so that Python can run the handler. */
static PyObject *connection_wait(Connection *self, PyObject *arguments)
{
	struct pollfd watched = { .fd = self->desc.notificationfd };
	int timeout;

	if (!PyArg_ParseTuple(arguments, "hi", &watched.events, &timeout) || PyErr_CheckSignals())
		return NULL;
	if (self->closed)
		Py_RETURN_NONE;

	self->waiters++;
	PyThreadState *thread = PyEval_SaveThread();
	bool failed = poll(&watched, 1, timeout) < 0 && errno != EINTR;
	PyEval_RestoreThread(thread);
	self->waiters--;

	PyObject *outcome = failed ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
	if (self->closed && self->waiters == 0)
		tlssep_close(&self->desc);
	return outcome;
}

static PyObject *connection_close(Connection *self, PyObject *unused)
{
	self->closed = true;
	if (self->waiters > 0) {
		/* The last waiter closes. After a fork there is none, and cancelling fails. */
		tlssep_shutdown(&self->desc);
		if (tlssep_cancel(&self->desc) == TLSSEP_STATUS_OK)
			Py_RETURN_NONE;
	}
	tlssep_close(&self->desc);
	Py_RETURN_NONE;
}

/* Nobody has said that the stream is complete, so it is cut. */
static void connection_free(Connection *self)
{
	tlssep_cancel(&self->desc);
	tlssep_close(&self->desc);
	PyObject_Free(self);
	Py_DECREF(connection_type);
}

/* A set is a capsule. */
static void free_set(PyObject *capsule)
{
	tlssep_set_t *set = PyCapsule_GetPointer(capsule, "set");

	tlssep_set_close(set);
	PyMem_Free(set);
}

static PyObject *open_set(PyObject *module, PyObject *unused)
{
	tlssep_set_t *set = PyMem_Malloc(sizeof *set);

	if (!set)
		return PyErr_NoMemory();
	tlssep_status_t status = tlssep_set_open(set);
	if (status == TLSSEP_STATUS_OK)
		return Py_BuildValue("Ni", PyCapsule_New(set, "set", free_set), set->fd);
	PyMem_Free(set);
	return raise_status(status);
}

static PyObject *take_ready(PyObject *module, PyObject *capsule)
{
	tlssep_event_t events[256];
	int count;
	tlssep_status_t status =
		tlssep_set_wait(PyCapsule_GetPointer(capsule, "set"), events, 256, 0, &count);

	if (status != TLSSEP_STATUS_OK)
		return raise_status(status);
	PyObject *keys = PyList_New(count);
	for (int i = 0; keys && i < count; i++) {
		PyObject *key = PyLong_FromVoidPtr(events[i].data);

		if (!key || PyList_SetItem(keys, i, key) < 0)
			Py_CLEAR(keys);
	}
	return keys;
}

static PyObject *is_running(PyObject *module, PyObject *unused)
{
	return PyBool_FromLong(tlssep_mode(&context, NULL) == TLSSEP_STATUS_OK);
}

static PyObject *end_context(tlssep_context_t ending)
{
	PyThreadState *thread = PyEval_SaveThread();

	tlssep_terminate(&ending);
	PyEval_RestoreThread(thread);
	Py_RETURN_NONE;
}

static PyObject *replace_context(tlssep_context_t fresh)
{
	tlssep_context_t old = context;

	context = fresh;
	return end_context(old);
}

static PyObject *terminate(PyObject *module, PyObject *unused)
{
	return replace_context((tlssep_context_t){ 0 });
}

/* Of two threads that get here at once, the first to finish wins. */
static PyObject *init(PyObject *module, PyObject *arguments)
{
	tlssep_context_options_t options = { 0 };
	tlssep_context_t fresh;

	if (!PyArg_ParseTuple(arguments, "zi", &options.profile, &options.lanes))
		return NULL;
	PyThreadState *thread = PyEval_SaveThread();
	tlssep_status_t status = tlssep_init_with(&fresh, &options);
	PyEval_RestoreThread(thread);

	if (status != TLSSEP_STATUS_OK)
		return raise_status(status);
	if (tlssep_mode(&context, NULL) == TLSSEP_STATUS_OK)
		return end_context(fresh);
	return replace_context(fresh);
}

/* This keeps the GIL, so that no other thread can terminate the context meanwhile. */
static PyObject *check_identity(PyObject *module, PyObject *argument)
{
	const char *identity;

	if (!PyArg_Parse(argument, "z", &identity))
		return NULL;
	return result(tlssep_check_identity(&context, identity), 0);
}

static PyMethodDef methods[] = {
	{ "cancel", (PyCFunction)connection_cancel, METH_NOARGS, NULL },
	{ "close", (PyCFunction)connection_close, METH_NOARGS, NULL },
	{ "fileno", (PyCFunction)connection_fileno, METH_NOARGS, NULL },
	{ "flush", (PyCFunction)connection_flush, METH_NOARGS, NULL },
	{ "handshake", (PyCFunction)connection_handshake, METH_NOARGS, NULL },
	{ "info", (PyCFunction)connection_info, METH_O, NULL },
	{ "recv", (PyCFunction)connection_recv, METH_O, NULL },
	{ "recv_into", (PyCFunction)connection_recv_into, METH_O, NULL },
	{ "send", (PyCFunction)connection_send, METH_O, NULL },
	{ "shutdown", (PyCFunction)connection_shutdown, METH_NOARGS, NULL },
	{ "start", (PyCFunction)connection_start, METH_VARARGS, NULL },
	{ "wait", (PyCFunction)connection_wait, METH_VARARGS, NULL },
	{ 0 },
};

static PyMethodDef functions[] = {
	{ "check_identity", check_identity, METH_O, NULL },
	{ "init", init, METH_VARARGS, NULL },
	{ "is_running", is_running, METH_NOARGS, NULL },
	{ "open_set", open_set, METH_NOARGS, NULL },
	{ "take_ready", take_ready, METH_O, NULL },
	{ "terminate", terminate, METH_NOARGS, NULL },
	{ 0 },
};

PyMODINIT_FUNC PyInit__native(void)
{
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "tlssep._native",
		                          .m_size = -1, .m_methods = functions };
	PyType_Slot slots[] = { { Py_tp_methods, methods },
		                { Py_tp_dealloc, connection_free },
		                { 0 } };
	PyType_Spec spec = { "tlssep._native.Connection", sizeof(Connection), 0, 0, slots };

	errors = PyImport_ImportModule("tlssep._errors");
	if (!errors)
		return NULL;
	connection_type = PyType_FromSpec(&spec);
	if (!connection_type)
		return NULL;
	PyObject *module = PyModule_Create(&definition);
	if (module && PyModule_AddObjectRef(module, "Connection", connection_type) < 0)
		Py_CLEAR(module);
	return module;
}
