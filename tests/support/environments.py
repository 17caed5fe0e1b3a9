"""Other Python environments. They borrow this one's libraries, but not its vidbench."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

from vidbench.home import INSTALL_ROOT


def make_environment(folder):
    """Gives its site-packages."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return packages


def install_wheel(folder):
    """Gives the folder of the programs."""
    make_environment(folder)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=INSTALL_ROOT, check=True
    )
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--ignore-installed", *folder.glob("*.whl")], check=True)
    return folder / "bin"


def serve_from_wheel(programs, project, checkpoint, preset, *requests):
    """Runs `tests.support.service` in a project whose own modules have the names of vidbench's."""
    (project / "presets").mkdir()
    for name in ("runner.py", "tui.py", "presets/__init__.py"):
        (project / name).write_text("raise SystemExit('vidbench imported a module of the project')")
    (project / "presets" / f"{preset}.toml").write_text("wrong")
    (project / "tests").symlink_to(INSTALL_ROOT / "tests")
    command = [programs / "python", "-m", "tests.support.service", checkpoint, preset, *requests]
    variables = os.environ | {"PYTHONPATH": "", "TORCHINDUCTOR_VEC_ISA_OK": "0", "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, cwd=project, env=variables).splitlines()[-1])
