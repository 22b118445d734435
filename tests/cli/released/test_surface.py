"""Nothing that was released is renamed, dropped or changed."""

import pytest

from support.surface import SESSIONS, answers, api_surface, flags_of, lost, snapshot


def test_the_flags_of_every_command():
    assert lost(snapshot("flags"), flags_of()) == []


def test_the_names_and_signatures_of_the_api():
    assert lost(snapshot("api"), api_surface()) == []


@pytest.mark.needs_triton
@pytest.mark.parametrize("session", SESSIONS)
def test_the_json_and_exit_codes_of_every_command(session, tmp_path):
    assert lost(snapshot(session), answers(session, tmp_path)) == []


def test_a_loss_is_noticed_and_an_addition_is_not():
    released = {"run": {"exit": 1, "json": {"tries": {}}}}
    assert lost(released, {"run": {"exit": 1, "json": {"tries": {}, "new": {}}}}) == []
    assert lost(released, {"run": {"exit": 0, "json": {}}}) == ["/run/exit: 1 became 0", "/run/json/tries is gone"]
