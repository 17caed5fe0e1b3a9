from runner import events
from runner.worker.benchmark import measure
from runner.worker.device import Device
from runner.worker.measure.timeline import Timeline
from tests.support.group import plan_on_checkpoint
from tests.support.machines import NO_GPU


def test_a_broken_ffmpeg_costs_only_the_video(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "/bin/false")
    sent, plan = [], plan_on_checkpoint(NO_GPU, checkpoint("cogvideox"), {"scope": "pipeline"})
    measure(plan, Timeline(Device("cpu"), 0, sent.append), tmp_path)
    [warned], [checked] = ([one for one in sent if isinstance(one, kind)] for kind in (events.Warned, events.Checked))
    assert (warned.message[:30], checked.verdict) == ("video.mp4 could not be written", "passed")
    assert [path.name for path in tmp_path.glob("*.[mn]p[4y]") if "video" in path.name] == []
