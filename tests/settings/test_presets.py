import pytest

from vidbench.errors import Refusal
from vidbench.settings.declaring import as_text
from vidbench.settings.merging import merge
from vidbench.settings.presets import MAX_EXTENDS_DEPTH, MAX_FILE_BYTES, load_preset
from vidbench.settings.schema import SETTINGS
from vidbench.settings.values import parse_values

CLEAN = 'extends = "wan_eager"\nnum_frames = 49\ncompile_mode = "max-autotune"\ntf32 = false\ndtype = "float16"\n'


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def settings_of(name):
    return merge(load_preset(name).layers)


def test_a_child_overrides_its_ancestors(tmp_path):
    settings = settings_of(write(tmp_path / "mine.toml", CLEAN))
    assert (settings["num_frames"], settings["tf32"]) == (49, False)
    assert (settings["fuse_qkv"], settings["seed"]) == (True, 31337)


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.upper().replace("FALSE", "false"),
        CLEAN.replace("_", "-"),
        CLEAN.replace("max-autotune", "max_autotune").replace("float16", "fp16"),
        CLEAN.replace("49", '" 49"').replace("false", '"No"'),
    ],
)
def test_a_file_as_people_type_it_reads_like_the_clean_one(tmp_path, typed):
    assert settings_of(write(tmp_path / "typed.toml", typed)) == settings_of(write(tmp_path / "clean.toml", CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("num_frame = 9", "Did you mean num_frames?"),
        ("height = 'tall'", "height cannot be 'tall'"),
        ("height = true", "height cannot be True"),
        ("repeats = 0", ">= 1"),
        ("guidance_scale = nan", "guidance_scale cannot be nan"),
        ("tf32 = 'maybe'", "Use true or false"),
        ("compile_mode = 'defualt'", "Did you mean default?"),
        ("num-frames = 9\nnum_frames = 13", "set twice"),
        ("plugin = 'tune.py'", "file.py:function"),
        ("extends = 'wan_stok'", "Did you mean wan_stock?"),
        ("extends = ['a', 'b']", "one piece of text"),
        ("extends = 'bad.toml'", "circle"),
        ("height = \n", "line 1"),
        ("prompt = 'é'".encode("latin-1"), "not UTF-8"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "larger than the limit", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    with pytest.raises(Refusal) as refusal:
        load_preset(write(tmp_path / "bad.toml", text))
    assert "bad.toml" in str(refusal.value)
    assert cause in str(refusal.value)


def test_extends_has_a_depth_limit(tmp_path):
    for level in range(MAX_EXTENDS_DEPTH + 3):
        write(tmp_path / f"p{level}.toml", f"extends = 'p{level + 1}'")
    with pytest.raises(Refusal, match="deeper than the limit"):
        load_preset(str(tmp_path / "p0.toml"))


def test_a_users_preset_hides_a_shipped_one_without_changing_its_children(home):
    write(home / "presets" / "wan_stock.toml", "extends = 'wan_stock'\nseed = 5")
    assert (settings_of("WAN-STOCK")["seed"], settings_of("wan_stock")["height"]) == (5, 704)
    assert settings_of("wan_eager")["seed"] == 31337


def test_a_path_starts_from_the_presets_folder(tmp_path):
    plugin = write(tmp_path / "мои файлы" / "tune.py", "")
    assert settings_of(write(tmp_path / "мои файлы" / "p.toml", "plugin = 'tune.py:go'"))["plugin"] == f"{plugin}:go"


def test_every_value_survives_being_written_as_text():
    values = {name: setting.default for name, setting in SETTINGS.items() if setting.default is not None}
    values |= {"gpus": (2, 3), "env": {"A": "x y", "B": "it's"}}
    assert parse_values({name: as_text(value) for name, value in values.items()}, "test") == values


def test_an_empty_file_is_refused_and_not_taken_for_the_default_model(tmp_path):
    (tmp_path / "empty.toml").write_text("# nothing\n")
    with pytest.raises(Refusal, match="has no settings"):
        load_preset(str(tmp_path / "empty.toml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env" + ".a" * 2000 + " = 1", "nests deeper than the limit of 32"),
        ("env" + ".a" * 400_000 + " = 1", "nests deeper than the limit of 32"),
        ("env = " + ("{" + "a." * 90 + "a = ") * 30 + "1" + "}" * 30, "nests deeper than the limit of 32"),
        ("gpus = " + "[" * 2000 + "]" * 2000, "nests deeper than the limit of 32"),
        ("seed = 1\nextends = \u201cwan_stock\u201d\n", "line 2.*typographic quotes \\(\u201c \u201d\\)"),
        ('prompt = "a fox\u201d', "typographic quotes"),
    ],
    ids=["dotted", "very dotted", "inline", "lists", "curly quotes", "half curly"],
)
def test_deep_nesting_and_typographic_quotes_are_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(Refusal, match=message):
        load_preset(str(tmp_path / "mine.toml"))
