"""Progress bars, on standard error."""

from tqdm import tqdm


def progress_bar(label: str, total: float | None, show: bool | None, unit: str = "it") -> tqdm:
    """A bar that clears itself. With `show=None` it appears only on a terminal, after half a second."""
    hidden = None if show is None else not show
    return tqdm(desc=label, total=total, unit=unit, disable=hidden, leave=False, delay=0 if show else 0.5)
