"""Checks the models in model/ with spin: every interleaving, with and without each safeguard."""

import re

import pytest

from support import SOURCE, run

SAFEGUARDS = {
    "incoming": ["sleep", "doze", "stall", "owed", "late token", "appetite"],
    "outgoing": ["sleep", "doze", "stall", "written", "flush", "failure"],
    "ending": ["sleep", "files", "order", "turn after open", "turn after file"],
    "sets": ["mark first", "slot first", "adopt", "count sleeps", "look before epoll",
             "look after epoll", "doze again"],
    "holding": ["hold", "empty"],
}


@pytest.mark.parametrize("model", SAFEGUARDS)
def test_model_holds_and_needs_each_safeguard(model, tmp_path):
    def search(omitted):
        report = run(tmp_path / "pan", "-m400000", "-w20", env={"OMIT": omitted}, cwd=tmp_path)
        return report.stdout.decode()

    run("spin", "-a", SOURCE / f"tests/model/{model}.pml", cwd=tmp_path)
    run("cc", "-w", "-DSAFETY", "-o", "pan", "pan.c", cwd=tmp_path)

    report = search("")
    assert "errors: 0\n" in report
    assert not re.search("Search not completed|depth too small", report)
    for safeguard in SAFEGUARDS[model]:
        assert re.search("assertion violated|invalid end state [(]", search(safeguard)), safeguard
