"""The option resume offers the session of one open connection, within a session's usual bounds."""

import ctypes

import pytest

from conversation import GREETING, ours
from peers import Server
from tlssep import Status


@pytest.fixture
def control(link, cleanup):
    """control(context, server) opens a connection, and gives the value of resume for it."""

    def control(context, server):
        link.serve(server)
        connection = cleanup.enter_context(context.start(link.connect(), expected_name="a.test:21"))
        assert connection.read(len(GREETING)) == GREETING  # The tickets come before it.
        return connection, ctypes.addressof(connection.desc)

    return control


@pytest.mark.parametrize("lanes", [1, 3])
def test_each_connections_own_session(lanes, version, link, init, control, ca, leaf):
    context = init(capath=ca.certpath, lanes=lanes)
    servers = [Server(leaf, version) for _ in range(2)]  # Neither knows the other's tickets.
    handles = [control(context, server)[1] for server in servers]
    for _ in range(3):
        for server, handle in zip(servers, handles, strict=True):
            assert link.succeeds(ours(context, "a.test:21", resume=handle), server)[1].resumed


def test_it_crosses_no_boundary(version, link, init, control, ca, leaf):
    context, server = init(capath=ca.certpath), Server(leaf, version)
    _, handle = control(context, server)

    def resumes(context, name):
        return link.succeeds(ours(context, name, resume=handle), server)[1].resumed

    assert not resumes(context, "a.test:22")
    assert not resumes(context, "localhost:21")
    assert not resumes(init(capath=ca.certpath), "a.test:21")
    impostor = ours(context, "b.test:21", server_name="a.test", resume=handle)
    link.client_refuses(impostor, server, Status.UNTRUSTED, r"b\.test")


def test_a_closed_connection_is_ignored(link, init, control, ca, leaf):
    context = init(capath=ca.certpath)
    connection, handle = control(context, Server(leaf))
    connection.close()
    link.succeeds(ours(context, "a.test:21", resume=handle), Server(leaf))
