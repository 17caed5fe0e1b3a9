"""The exported page, in Chromium."""

import tracemalloc

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.browser import browser
from tests.support.program import call
from tests.support.videos import FRAMES, prompts_file, run_with_videos

HOSTILE = '</span></h3><img src=x onerror="document.title=1"><script>document.title=1</script> &amp; "x"'
# Of each canvas of the first scene: the mean level of its left and of its right quarter.
LEVELS = """
return [...document.querySelector(".scene").querySelectorAll("canvas")].map((canvas) => [0, 0.75].map((left) => {
  const { data } = canvas.getContext("2d").getImageData(canvas.width * left, 0, canvas.width / 4, canvas.height);
  return data.reduce((sum, level, at) => sum + (at % 4 < 3 ? level : 0), 0) / (data.length * 0.75);
}));
"""


def error_of(request):
    """Frames are 8 levels apart, so a canvas that lagged by one would show."""
    return [20 + 20 * (frame == 5) for frame in range(FRAMES)] if request.prompt == HOSTILE else 1


def export(capsys, folder, prompts, side=16):
    settings = {"prompts": prompts_file(folder, *prompts), "side": side}
    runs = run_with_videos(**settings), run_with_videos(error_of, 50, name=HOSTILE, **settings)
    tracemalloc.start()
    assert call(capsys, "compare", *(run.id for run in runs), "--output", folder / "page.html")[0] == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_the_videos_play_in_step_and_prompts_stay_text(capsys, tmp_path):
    export(capsys, tmp_path, ["a cat", HOSTILE], side=64)
    with browser() as page:
        page.get((tmp_path / "page.html").as_uri())
        scene, wait = page.find_element("css selector", ".scene"), WebDriverWait(page, 60, 0.02)
        assert [one.text for one in page.find_elements("css selector", ".prompt")] == [HOSTILE, "a cat"]
        assert (len(page.find_elements("css selector", "script")), page.title != "1") == (1, True)

        def shows(*expected):
            levels = [level for canvas in page.execute_script(LEVELS) for level in canvas]
            return levels == pytest.approx(expected, abs=3.5)

        def press(label):
            scene.find_element("xpath", f".//button[starts-with(., '{label}')]").click()

        page.execute_script("arguments[0].scrollIntoView()", scene)
        gaps = {}

        def has_played(_):
            (baseline, _), (run, _) = page.execute_script(LEVELS)
            if baseline:
                gaps[round((baseline - 39.5) / 8)] = run - baseline
            return len(gaps) >= 8

        wait.until(has_played)
        assert gaps == pytest.approx({frame: 40 if frame == 5 else 20 for frame in gaps}, abs=3)

        press("Worst frame")
        wait.until(lambda _: shows(79.5, 79.5, 119.5, 119.5))
        scene.find_element("css selector", "input").send_keys(Keys.ARROW_RIGHT)
        wait.until(lambda _: shows(87.5, 87.5, 107.5, 107.5))
        assert scene.find_element("css selector", "output").text == "7 of 17"
        press("Difference")
        assert shows(87.5, 87.5, 80, 80)
        press("Wipe")
        assert shows(87.5, 87.5, 87.5, 107.5)
        canvas = scene.find_elements("css selector", "canvas")[1]
        ActionChains(page).move_to_element_with_offset(canvas, canvas.size["width"] // 2 - 2, 0).perform()
        wait.until(lambda _: page.execute_script(LEVELS)[1][1] < 100)
        assert [line for line in page.get_log("browser") if "getImageData" not in line["message"]] == []
        assert page.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_ten_times_the_prompts_need_less_than_one_more_video_of_memory(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("runner.results.reports.exports.page.save_pictures", lambda *_, **__: [])  # Slow to trace.
    monkeypatch.setattr("runner.results.analysis.measures._MOST_THREADS", 1)
    _, few, many = (export(capsys, tmp_path, list(map(str, range(count))), 192) for count in (1, 1, 10))
    assert many - few < FRAMES * 192 * 192 * 3
