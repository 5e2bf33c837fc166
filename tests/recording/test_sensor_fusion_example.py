import runpy

from support.commands import start
from support.graphs import ROOT, finish

EXAMPLE = ROOT / "docs" / "examples" / "sensor_fusion.py"


def test_it_keeps_the_target_in_its_region_and_the_command_replays_its_file(tmp_path, capsys):
    runpy.run_path(str(EXAMPLE))["main"]([str(tmp_path / "run.mcap"), "--seconds", "0.5"])
    assert "in 15 of 15 frames" in capsys.readouterr().out
    outcome = finish(start(f"replay {EXAMPLE}:build run.mcap", cwd=tmp_path))
    assert outcome == (0, "All 15 result(s) are as recorded.\n", "")
