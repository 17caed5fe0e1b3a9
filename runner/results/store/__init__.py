from runner.old_paths import forwarding

__getattr__ = forwarding(__name__)
