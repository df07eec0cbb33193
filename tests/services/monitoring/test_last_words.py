import json
import os

import pytest
from click.testing import CliRunner

from ebbtide.cli import context, run
from ebbtide.cli.main import main


@pytest.fixture
def run_sealer():
    def lines(**variables):
        env = dict.fromkeys(name for name in os.environ if name.startswith("EBBTIDE_"))
        env |= {"EBBTIDE_LOG_FORMAT": "json", "EBBTIDE_LOG_LEVEL": "error"} | variables
        result = CliRunner().invoke(main, ["run", "sealer"], env=env)
        return result.exit_code, [json.loads(line) for line in result.stderr.splitlines()]

    context.settings.cache_clear()
    yield lines
    context.settings.cache_clear()


def test_a_bad_setting_and_a_misspelt_one_are_json_lines(run_sealer):
    status, (warning, error) = run_sealer(EBBTIDE_RETENTION_HOURS="-1", EBBTIDE_HOT_ULR="x")
    assert (status, warning["level"], error["level"], error["service"]) == (2, "WARNING", "ERROR", "sealer")
    assert "EBBTIDE_HOT_ULR" in warning["message"] and "EBBTIDE_RETENTION_HOURS" in error["message"]


def test_a_crash_is_one_json_line_with_its_traceback(run_sealer, monkeypatch):
    monkeypatch.setattr(run, "find_service", lambda name: 1 / 0)
    status, (error,) = run_sealer()
    assert status == 1 and "Traceback" in error["exception"] and "ZeroDivisionError" in error["message"]
