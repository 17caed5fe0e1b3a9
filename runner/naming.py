"""What a run is called, from its planning to the history."""


def run_name(preset: str, variant: str, label: str = "") -> str:
    name = f"{preset} {variant}".strip()
    return f"{name} ({label})" if label else name
