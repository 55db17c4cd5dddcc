"""Size limits, checked before memory is taken."""

MAX_FEATURES = 20_000
MAX_PARAMETERS = 1_000_000
MAX_UNKNOWNS = 4096  # of LSTD, whose matrix has no structure to exploit
MAX_MATRIX = 250_000_000  # numbers in one array: 2 GB


def check_size(what: str, size: int, limit: int, advice: str) -> None:
    if size > limit:
        raise ValueError(f"{what} is {size:,}, above the limit of {limit:,}. {advice}")


def check_matrix(what: str, rows: int, columns: int, advice: str) -> None:
    size = int(rows) * int(columns)
    check_size(f"The size of {what} ({rows:,} x {columns:,})", size, MAX_MATRIX, advice)


def check_batch(n_steps: int, n_features: int) -> None:
    advice = "Use fewer features, or a smaller batch."
    check_matrix("a batch's features", n_steps, n_features, advice)
