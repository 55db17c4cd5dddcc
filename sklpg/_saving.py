"""Writing a pickle without putting the last one at risk."""

import os
import pickle
import re
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Pickle an object to a file atomically, so that a crash cannot corrupt the file.

    The object is written to a temporary file in the same directory, which is then renamed. If the
    process is killed or the disk is full, the previous version of the file still loads. An existing
    file keeps its permissions. A killed process may leave the temporary file behind, and the next
    save removes it. Load the result with `pickle.load` or `joblib.load`.

    Parameters
    ----------
    estimator : object
        An estimator, or anything else that pickles.
    path : str or path-like
        The file.

    Examples
    --------
    >>> import tempfile
    >>> from sklpg import NPG, save
    >>> path = tempfile.mkdtemp() + "/checkpoint.pkl"
    >>> policy = NPG(total_steps=9000).fit("CartPole-v1", callback=lambda npg: save(npg, path))
    """
    target, data = Path(path).resolve(), pickle.dumps(estimator)
    _remove_drafts(target)
    # Another process that saves to the same path may remove our draft. Then we write a new one.
    while not _write(target, data):
        pass


def _remove_drafts(target: Path) -> None:
    pattern = re.compile(re.escape(target.name) + r"\.[0-9a-f]{32}\.tmp")
    with suppress(PermissionError):  # a folder can be writable and yet not readable
        for name in filter(pattern.fullmatch, os.listdir(target.parent)):
            with suppress(OSError):
                target.with_name(name).unlink()


def _write(target: Path, data: bytes) -> bool:
    """Replace the file by way of a draft. Return False if the draft was removed meanwhile."""
    old = target.stat() if target.exists() else None
    draft = target.with_name(f"{target.name}.{uuid.uuid4().hex}.tmp")
    # Until it has the old file's permissions, nobody else may open the draft.
    descriptor = os.open(draft, _NEW_FILE, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if old:
            # Windows has no owners, and elsewhere only root may give a file to another user.
            with suppress(AttributeError, OSError):
                os.chown(draft, -1, old.st_gid)
                os.chown(draft, old.st_uid, -1)
            with suppress(PermissionError):  # some file systems have no modes
                draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    except FileNotFoundError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True
