"""What a worker that lies can do to tlssep status, to the counters and to tlssep disconnect."""

import pytest

from admin import Admin, accept_one, check_alive
from config import Config
from conversation import fails
from proxy import check_cut
from tlssep import Status


@pytest.fixture
def scene(build, syslog, tmp_path, init, cleanup, link, leaf, client):
    """scene(lie) gives an Admin, a connection of the liar's and one of an honest program's."""

    def scene(lie):
        honest = Config(tmp_path / lie, syslog, build.decorator).write(**leaf.as_server)
        lying = Config(honest.path, syslog, build.directory / "tests/boundary/lying-worker")
        pairs = [
            accept_one(cleanup, link, init(config, program=program), client)
            for config, program in [(lying, "/liar"), (honest, "/honest")]
        ]
        return Admin.of(build, honest), *pairs

    return scene


@pytest.mark.parametrize("lie", ["garbage", "endless", "silent", "gone"])
def test_only_its_own_row_is_spoiled(scene, lie):
    admin, *_ = scene(lie)
    honest, liar = admin.contexts("--connections")
    assert honest["answering"] and len(honest["connections"]) == 1
    assert liar["program"] == "/liar" and liar["keys"] == honest["keys"]
    # To say that it has ended is no worse than to say that it has no connection.
    assert liar["answering"] == (lie == "gone")


def test_its_names_stay_text(scene):
    admin, *_ = scene("names")
    assert admin.connections()[1]["peer"] == 'a b"\\\n\x1b]0;x\x07\ufffd\x9b},{'
    lines = admin.text("status", "--connections").splitlines()
    assert all(line.isprintable() for line in lines)
    assert [len(line.split()) for line in lines[-3:]] == [9, 9, 9]
    assert "a b" not in admin.metrics().text


@pytest.mark.parametrize("lie", ["lowers", "inflates"])
def test_no_counter_goes_back_and_none_of_another_moves(scene, lie):
    admin, *_ = scene(lie)
    seen = []
    for _ in range(7):
        metrics = admin.metrics()
        assert metrics("handshakes_total", program="/honest") == 1
        seen.append(metrics("handshakes_total", program="/liar"))
    assert seen == sorted(seen) and seen[0] >= 1
    metrics.check_with_promtool()


@pytest.mark.parametrize("lie", ["garbage", "silent", "gone"])
def test_it_is_ended_unless_it_obeys(scene, lie):
    admin, (connection, peer), bystander = scene(lie)
    assert admin.text("disconnect", "--peer", "alice.test").count("ended the worker") == 1
    check_cut(peer)
    with fails(Status.DIED, ""):
        connection.read()
    check_alive(*bystander)
