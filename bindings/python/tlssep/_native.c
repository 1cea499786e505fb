/*
 * The calls of tlssep.h, for the Python half of the package.
 *
 * Every connection is non-blocking, and every call on one is made with the GIL held, which keeps
 * the library's rules for threads. Only Connection.wait() sleeps on a connection. It releases the
 * GIL, and returns at a signal so that Python can run the handler.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <tlssep.h>

#define EVENTS_AT_ONCE 256

typedef struct {
	PyObject base;
	tlssep_desc_t desc;
	unsigned waiters; /* The threads in wait(). While there are any, desc must stay open. */
	bool closed;
} Connection;

typedef struct {
	PyObject base;
	tlssep_set_t set;
} Set;

static tlssep_context_t context;
static PyObject *make_error, *connection_type, *set_type;

/* Raises the failure of this thread's last call. */
static PyObject *raise_status(tlssep_status_t status)
{
	PyObject *error = PyObject_CallFunction(make_error, "is", (int)status, tlssep_detail());

	if (error) {
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
		Py_DECREF(error);
	}
	return NULL;
}

/* Gives a count, or None if the call would block, or raises the failure. */
static PyObject *result(tlssep_status_t status, int count)
{
	if (status == TLSSEP_STATUS_OK)
		return PyLong_FromLong(count);
	if (status == TLSSEP_STATUS_AGAIN)
		Py_RETURN_NONE;
	return raise_status(status);
}

static int at_most_int(Py_ssize_t size)
{
	return (int)Py_MIN(size, INT_MAX);
}

static void free_object(PyObject *object)
{
	PyTypeObject *type = Py_TYPE(object);

	PyObject_Free(object);
	Py_DECREF(type);
}

/* Connections */

static PyObject *connection_handshake(Connection *self, PyObject *Py_UNUSED(nothing))
{
	return result(tlssep_handshake(&self->desc), 0);
}

static PyObject *connection_flush(Connection *self, PyObject *Py_UNUSED(nothing))
{
	return result(tlssep_flush(&self->desc), 0);
}

static PyObject *connection_shutdown(Connection *self, PyObject *Py_UNUSED(nothing))
{
	return result(tlssep_shutdown(&self->desc), 0);
}

static PyObject *connection_cancel(Connection *self, PyObject *Py_UNUSED(nothing))
{
	tlssep_cancel(&self->desc);
	Py_RETURN_NONE;
}

static PyObject *connection_fileno(Connection *self, PyObject *Py_UNUSED(nothing))
{
	return PyLong_FromLong(self->closed ? -1 : self->desc.notificationfd);
}

/* Counts the bytes first, so that a small message never costs a large allocation. */
static PyObject *connection_recv(Connection *self, PyObject *argument)
{
	Py_ssize_t limit = PyNumber_AsSsize_t(argument, PyExc_OverflowError);
	int size = 0;

	if (limit == -1 && PyErr_Occurred())
		return NULL;
	tlssep_status_t status = tlssep_peek(&self->desc, NULL, at_most_int(limit), &size);
	if (status != TLSSEP_STATUS_OK)
		return result(status, 0);
	PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
	if (!bytes || size == 0)
		return bytes;

	int count = 0;
	status = tlssep_read(&self->desc, PyBytes_AsString(bytes), size, &count);
	if (status == TLSSEP_STATUS_OK && count == size)
		return bytes;
	Py_DECREF(bytes);
	return raise_status(status == TLSSEP_STATUS_OK ? TLSSEP_STATUS_DIED : status);
}

static PyObject *connection_recv_into(Connection *self, PyObject *argument)
{
	Py_buffer buffer;
	int count = 0;

	if (PyObject_GetBuffer(argument, &buffer, PyBUF_WRITABLE) < 0)
		return NULL;
	tlssep_status_t status =
		tlssep_read(&self->desc, buffer.buf, at_most_int(buffer.len), &count);
	PyBuffer_Release(&buffer);
	return result(status, count);
}

static PyObject *connection_send(Connection *self, PyObject *argument)
{
	Py_buffer buffer;
	int count = 0;

	if (PyObject_GetBuffer(argument, &buffer, PyBUF_SIMPLE) < 0)
		return NULL;
	tlssep_status_t status =
		tlssep_write(&self->desc, buffer.buf, at_most_int(buffer.len), &count);
	PyBuffer_Release(&buffer);
	return result(status, count);
}

static PyObject *connection_info(Connection *self, PyObject *arguments)
{
	size_t size = 0;
	int fact;

	if (!PyArg_ParseTuple(arguments, "i", &fact))
		return NULL;
	tlssep_status_t status = tlssep_info(&self->desc, (tlssep_info_t)fact, NULL, 0, &size);
	if (status == TLSSEP_STATUS_ABSENT)
		return PyBytes_FromString("");
	if (size == 0)
		return result(status, 0);

	/* A bytes object has room for the NUL that ends a text. */
	PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
	if (!bytes)
		return NULL;
	status = tlssep_info(&self->desc, (tlssep_info_t)fact, PyBytes_AsString(bytes), size + 1,
	                     NULL);
	if (status == TLSSEP_STATUS_OK)
		return bytes;
	Py_DECREF(bytes);
	return raise_status(status);
}

static PyObject *connection_wait(Connection *self, PyObject *arguments)
{
	struct pollfd watched = { .fd = self->desc.notificationfd };
	int timeout;

	if (!PyArg_ParseTuple(arguments, "hi", &watched.events, &timeout))
		return NULL;
	if (PyErr_CheckSignals() < 0)
		return NULL;
	if (self->closed)
		Py_RETURN_NONE;

	self->waiters++;
	PyThreadState *thread = PyEval_SaveThread();
	int failure = poll(&watched, 1, timeout) < 0 ? errno : 0;
	PyEval_RestoreThread(thread);
	self->waiters--;

	if (self->closed && self->waiters == 0)
		tlssep_close(&self->desc);
	if (failure == 0 || failure == EINTR)
		Py_RETURN_NONE;
	errno = failure;
	return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *connection_close(Connection *self, PyObject *Py_UNUSED(nothing))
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

/* Nobody has said that the stream is complete, so it is cut, as it would be by exit. */
static void connection_free(Connection *self)
{
	tlssep_cancel(&self->desc);
	tlssep_close(&self->desc);
	free_object(&self->base);
}

static PyMethodDef connection_methods[] = {
	{ "cancel", (PyCFunction)connection_cancel, METH_NOARGS, NULL },
	{ "close", (PyCFunction)connection_close, METH_NOARGS, NULL },
	{ "fileno", (PyCFunction)connection_fileno, METH_NOARGS, NULL },
	{ "flush", (PyCFunction)connection_flush, METH_NOARGS, NULL },
	{ "handshake", (PyCFunction)connection_handshake, METH_NOARGS, NULL },
	{ "info", (PyCFunction)connection_info, METH_VARARGS, NULL },
	{ "recv", (PyCFunction)connection_recv, METH_O, NULL },
	{ "recv_into", (PyCFunction)connection_recv_into, METH_O, NULL },
	{ "send", (PyCFunction)connection_send, METH_O, NULL },
	{ "shutdown", (PyCFunction)connection_shutdown, METH_NOARGS, NULL },
	{ "wait", (PyCFunction)connection_wait, METH_VARARGS, NULL },
	{ 0 },
};

/* Sets */

static PyObject *set_fileno(Set *self, PyObject *Py_UNUSED(nothing))
{
	return PyLong_FromLong(self->set.fd);
}

static PyObject *set_close(Set *self, PyObject *Py_UNUSED(nothing))
{
	tlssep_set_close(&self->set);
	Py_RETURN_NONE;
}

static PyObject *set_take(Set *self, PyObject *Py_UNUSED(nothing))
{
	tlssep_event_t events[EVENTS_AT_ONCE];
	int count = 0;
	tlssep_status_t status = tlssep_set_wait(&self->set, events, EVENTS_AT_ONCE, 0, &count);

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

static void set_free(Set *self)
{
	tlssep_set_close(&self->set);
	free_object(&self->base);
}

static PyMethodDef set_methods[] = {
	{ "close", (PyCFunction)set_close, METH_NOARGS, NULL },
	{ "fileno", (PyCFunction)set_fileno, METH_NOARGS, NULL },
	{ "take", (PyCFunction)set_take, METH_NOARGS, NULL },
	{ 0 },
};

/* The module */

static PyObject *open_set(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
	Set *made = (Set *)PyType_GenericAlloc((PyTypeObject *)set_type, 0);

	if (!made)
		return NULL;
	tlssep_status_t status = tlssep_set_open(&made->set);
	if (status == TLSSEP_STATUS_OK)
		return &made->base;
	Py_DECREF(&made->base);
	return raise_status(status);
}

/* The socket is detached last, so it is either still the caller's or already the library's. */
static PyObject *start(PyObject *Py_UNUSED(module), PyObject *arguments)
{
	tlssep_options_t options = { 0 };
	PyObject *socket, *set, *key;
	Py_ssize_t ca_size, crl_size;

	if (!PyArg_ParseTuple(arguments, "OIIzzzzz#z#OO!", &socket, &options.flags,
	                      &options.handshake_timeout, &options.expected_name, &options.alpn,
	                      &options.identity, &options.pins, &options.ca.data, &ca_size,
	                      &options.crl.data, &crl_size, &set, &PyLong_Type, &key))
		return NULL;
	options.flags |= TLSSEP_NONBLOCK;
	options.ca.size = (size_t)ca_size;
	options.crl.size = (size_t)crl_size;
	options.set_data = PyLong_AsVoidPtr(key);
	if (Py_IS_TYPE(set, (PyTypeObject *)set_type))
		options.set = &((Set *)set)->set;

	Connection *made = (Connection *)PyType_GenericAlloc((PyTypeObject *)connection_type, 0);
	if (!made)
		return NULL;
	PyObject *detached = PyObject_CallMethod(socket, "detach", NULL);
	int fd = detached ? PyObject_AsFileDescriptor(detached) : -1;
	Py_XDECREF(detached);
	if (fd >= 0) {
		tlssep_status_t status = tlssep_start(&context, fd, &options, &made->desc);

		if (status == TLSSEP_STATUS_OK)
			return &made->base;
		raise_status(status);
	}
	Py_DECREF(&made->base);
	return NULL;
}

static void terminate_context(tlssep_context_t unused)
{
	PyThreadState *thread = PyEval_SaveThread();

	tlssep_terminate(&unused);
	PyEval_RestoreThread(thread);
}

static PyObject *terminate(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
	tlssep_context_t old = context;

	context = (tlssep_context_t){ 0 };
	terminate_context(old);
	Py_RETURN_NONE;
}

static PyObject *is_running(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
	return PyBool_FromLong(tlssep_mode(&context, NULL) == TLSSEP_STATUS_OK);
}

/* Of two threads that get here at once, the first to finish wins. No lock is held over a fork. */
static PyObject *init(PyObject *Py_UNUSED(module), PyObject *arguments)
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

	tlssep_context_t unused = fresh;
	if (tlssep_mode(&context, NULL) != TLSSEP_STATUS_OK) {
		unused = context;
		context = fresh;
	}
	terminate_context(unused);
	Py_RETURN_NONE;
}

/* This keeps the GIL, so that no other thread can terminate the context meanwhile. */
static PyObject *check_identity(PyObject *Py_UNUSED(module), PyObject *arguments)
{
	const char *identity;

	if (!PyArg_ParseTuple(arguments, "z", &identity))
		return NULL;
	return result(tlssep_check_identity(&context, identity), 0);
}

static PyMethodDef functions[] = {
	{ "check_identity", check_identity, METH_VARARGS, NULL },
	{ "init", init, METH_VARARGS, NULL },
	{ "is_running", is_running, METH_NOARGS, NULL },
	{ "open_set", open_set, METH_NOARGS, NULL },
	{ "start", start, METH_VARARGS, NULL },
	{ "terminate", terminate, METH_NOARGS, NULL },
	{ 0 },
};

static PyObject *add_type(PyObject *module, const char *name, int size, PyMethodDef *methods,
                          void *deallocate)
{
	PyType_Slot slots[] = { { Py_tp_methods, methods }, { Py_tp_dealloc, deallocate }, { 0 } };
	PyType_Spec spec = { name, size, 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots };
	PyObject *type = PyType_FromSpec(&spec);

	if (type && PyModule_AddType(module, (PyTypeObject *)type) < 0)
		Py_CLEAR(type);
	return type;
}

static bool fill_module(PyObject *module)
{
	PyObject *errors = PyImport_ImportModule("tlssep._errors");

	if (!errors)
		return false;
	make_error = PyObject_GetAttrString(errors, "make_error");
	Py_DECREF(errors);
	if (!make_error)
		return false;
	connection_type = add_type(module, "tlssep._native.Connection", sizeof(Connection),
	                           connection_methods, connection_free);
	if (!connection_type)
		return false;
	set_type = add_type(module, "tlssep._native.Set", sizeof(Set), set_methods, set_free);
	return set_type != NULL;
}

PyMODINIT_FUNC PyInit__native(void)
{
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "tlssep._native",
		                          .m_size = -1, .m_methods = functions };
	PyObject *module = PyModule_Create(&definition);

	if (module && !fill_module(module))
		Py_CLEAR(module);
	return module;
}
