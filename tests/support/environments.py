"""Other Python environments. They borrow this one's libraries, but not its vidbench."""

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
