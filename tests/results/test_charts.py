from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from msgspec.structs import replace

from runner.results.reports.exports.charts import save_pictures
from tests.support.journals import compared, stored_run


def test_a_run_keeps_its_colour_where_a_chart_leaves_others_out(tmp_path, monkeypatch):
    figures = {}
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: figures.update({path.stem: figure}))
    without_steps = replace(stored_run(name="engine", fuse_qkv=True), step_ms=[])
    without_speedup = stored_run(name="taller", height=736)
    last = stored_run(name="last", fuse_gelu=True)
    save_pictures(compared(stored_run(), without_steps, without_speedup, last), tmp_path / "report.md")

    lines, points = figures["report-steps"].axes[0].lines, figures["report-speed-memory"].axes[0].collections
    assert [to_hex(line.get_color()) for line in lines] == list(map(to_hex, ["C0", "C2", "C3"]))
    assert [to_hex(point.get_facecolor()) for point in points] == list(map(to_hex, ["C0", "C1", "C3"]))
