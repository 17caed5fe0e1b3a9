import sys

from runner.old_paths import OldPaths

sys.meta_path.insert(0, OldPaths())
