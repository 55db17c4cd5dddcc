"""Writing a pickle without putting the last one at risk."""

import os
import pickle
import uuid
from pathlib import Path
from typing import Any


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Pickle to a file that is whole at every moment.

    It writes beside the file, and then renames. If the process is killed or the disk is full, what
    was there before still loads. Read it with `pickle.load` or `joblib.load`.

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
    target = Path(path).resolve()
    draft = target.with_name(f"{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            pickle.dump(estimator, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
