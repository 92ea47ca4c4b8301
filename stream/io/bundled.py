"""The example logs that ship with the package. The programs in examples/ import this module, so it is public."""

from pathlib import Path


def folder() -> Path:
    """Return their directory, which is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    packaged = package / "replay_data"
    return packaged if packaged.is_dir() else package.parent / "replay_data"
