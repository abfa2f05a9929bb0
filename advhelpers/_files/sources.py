"""Turn a path, URL, bytes or open file into something that Pillow can read."""

import io
import os
from multiprocessing import TimeoutError
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import BinaryIO

import requests

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

MAX_BYTES = 100_000_000
SILENCE_SECONDS = 5.0
DOWNLOAD_SECONDS = 60.0


def resolve(source: Source) -> tuple[Path | BinaryIO, str]:
    """Return a path or binary file, and a name for it in messages."""
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        return io.BytesIO(_download(source)), source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
        return path, str(path)
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source), "The source"
    if not hasattr(source, "read"):
        raise ValueError(f"source must be a path, URL, bytes or file, not {type(source).__name__}.")
    return source, "The source"


def _download(url: str) -> bytes:
    try:
        # A socket timeout never fires on a server that drips bytes, so a thread keeps the deadline.
        with ThreadPool(1) as pool:
            return pool.apply_async(_get, [url]).get(DOWNLOAD_SECONDS)
    except TimeoutError:
        cause = f"took over {DOWNLOAD_SECONDS:g} s"
    except requests.HTTPError as error:
        cause = f"answered {error.response.status_code} {error.response.reason}"
    except requests.Timeout:
        cause = f"did not answer within {SILENCE_SECONDS:g} s"
    except requests.RequestException:
        cause = "could not be reached, or broke off"
    raise ConnectionError(f"{url} {cause}. Check the address, or download it and give its path.")


def _get(url: str) -> bytes:
    # Some image hosts refuse the default user agent.
    headers = {"User-Agent": "advhelpers (image loader of a textbook)"}
    with requests.get(url, headers=headers, timeout=SILENCE_SECONDS, stream=True) as response:
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise ValueError(f"{url} is a web page. Right-click the picture, and copy its address.")
        announced, content = int(response.headers.get("Content-Length", 0)), bytearray()
        for chunk in response.iter_content(1 << 16):
            content += chunk
            if max(announced, len(content)) > MAX_BYTES:
                raise ValueError(f"{url} is over {MAX_BYTES / 1e6:g} MB. Shrink it first.")
        return bytes(content)
