"""Where named data sets live, and fetching them once."""

import os
import zipfile
from pathlib import Path

from tffu.errors import InputError


def home() -> Path:
    import pooch

    return Path(os.environ.get("TFFU_DATA") or pooch.os_cache("tffu")).expanduser()


def fetch(url: str, path: Path, sha256: str | None = None) -> Path:
    """The file at `path`, downloaded first if it is not there. It appears whole or not at all."""
    if path.exists():
        return path
    import pooch

    def download(url: str, draft: str, owner: object) -> None:
        pooch.HTTPDownloader(timeout=20)(url, draft, owner)
        if path.suffix == ".zip" and not zipfile.is_zipfile(
            draft
        ):  # the check left where no checksum is known
            raise ValueError

    try:
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=download)
    except (OSError, ValueError) as error:
        cause = (
            "the download is not the published file" if type(error) is ValueError else type(error).__name__
        )
        raise InputError(
            f"Could not download {url} ({cause}). Get that file another way and save it as {path}, "
            "or point TFFU_DATA at the folder that holds your data sets."
        ) from None
    return path
