"""Fashion-MNIST and pretrained weights: checksummed, cached, and usable offline."""

import errno
import gzip
import hashlib
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError, safe_open

from advhelpers._guards.progress import recording

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
DOWNLOAD_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
# SHA-256 of the unpacked contents, since each distributor packs them differently.
CHECKSUMS = {
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}
# The versions of the weights that the book was checked with. Other models take their latest.
REVISIONS = {
    "timm/inception_v3.tv_in1k": "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
DISK_FAULTS = errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR


@contextmanager
def _downloading(what: str, cache: object, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library has its own types, but keeps the system's words
        for reason in map(os.strerror, DISK_FAULTS):
            if reason in str(error):
                message = f"{what} cannot be saved in {cache}: {reason}. Mend that, {advice}."
                raise OSError(message) from None
        raise ConnectionError(
            f"{what} is not cached, or is damaged, and the download failed "
            f"({type(error).__name__}). Connect to the internet and try again, {advice}."
        ) from None


def _genuine(path: Path, name: str) -> bytes:
    unpack = gzip.open if path.suffix == ".gz" else open
    with suppress(OSError, EOFError, zlib.error), unpack(path, "rb") as file:
        content = file.read(50_000_000)  # more than the largest of the four
        return content if hashlib.sha256(content).hexdigest() == CHECKSUMS[name] else b""
    return b""


def fashion_file(name: str, folder: str | os.PathLike[str] | None) -> tuple[Path, bytes]:
    """Return where one of the four original files is, and its unpacked contents."""
    folder = folder or os.environ.get("FASHION_MNIST_DIR")
    if not folder and not (DEBIAN_FOLDER / f"{name}.gz").is_file():
        return _cached_fashion_file(name)
    root, candidate = Path(folder or DEBIAN_FOLDER).expanduser(), None
    # torchvision, Keras and Kaggle each add sub-folders, where MNIST's namesakes may lie too.
    patterns = ("*/" * depth + name.replace("-idx", "?idx") + "*" for depth in range(5))
    for candidate in (path for pattern in patterns for path in sorted(root.glob(pattern))):
        if content := _genuine(candidate, name):
            return candidate, content
    if candidate is None:
        raise FileNotFoundError(f"The folder {root} has no {name}. Put Fashion-MNIST there.")
    raise ValueError(
        f"{candidate} fails Fashion-MNIST's checksum. It is damaged, or from another data set: "
        "MNIST's files have the same names. Download it again, or name another folder."
    )


def _cached_fashion_file(name: str) -> tuple[Path, bytes]:
    import pooch

    path = pooch.os_cache("advhelpers") / f"{name}.gz"
    if content := _genuine(path, name):
        return path, content
    advice = "install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR to a folder with it"
    with _downloading("Fashion-MNIST", path.parent, advice):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as drafts:
            draft = Path(drafts, path.name)
            pooch.HTTPDownloader()(f"{DOWNLOAD_URL}/{path.name}", draft, None)
            if content := _genuine(draft, name):
                return draft.replace(path), content
    raise ConnectionError(f"Fashion-MNIST's {path.name} arrived damaged. Try again, {advice}.")


def fetch_weights(repository: str) -> str:
    """Return the path of an intact model.safetensors, using the network only if none is cached."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from IPython.utils.capture import capture_output

    file, revision = "model.safetensors", REVISIONS.get(repository)
    cached = try_to_load_from_cache(repository, file, revision=revision)
    if isinstance(cached, str) and _intact(Path(cached)):
        return cached
    if not recording():
        print(f"Downloading {repository}, once.", file=sys.stderr)
    with (
        _downloading(repository, constants.HF_HUB_CACHE, "or set HF_HUB_CACHE to another folder"),
        capture_output(stdout=False, stderr=False),  # the hub's bar is a widget: see `progress`
    ):
        path = hf_hub_download(repository, file, revision=revision, force_download=bool(cached))
    if not _intact(Path(path)):
        raise ConnectionError(f"The weights of {repository} arrived damaged. Try again.")
    return path


def _intact(path: Path) -> bool:
    # Where the system has symbolic links, the hub's first link is to a file named after its
    # SHA-256. A second may lead on to a name made with another hash.
    if path.is_symlink() and re.fullmatch("[0-9a-f]{64}", checksum := path.readlink().name):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == checksum
    with suppress(SafetensorError), safe_open(path, "numpy"):  # which checks the file's length
        return True
    return False
