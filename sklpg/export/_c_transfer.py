"""The C for `transfer._with_best_sums`, which sets a memory's sums so as to continue an action."""

from string import Template

from .._policies import Terms, transfer

_FUNCTIONS = Template("""\
/* Writes each output's gap to the action after the terms, and returns their sum of squares. */
static $real ${name}_gaps(const $real terms[], $real gaps[])
{
$weights
    $real square = 0;
    ${name}_law(terms, gaps);
    for (int i = 0; i < $m; i++) {
        gaps[i] = (terms[$size + i] - gaps[i]) * weights[i];
        square += gaps[i] * gaps[i];
    }
    return square;
}

/* Brings the outputs as near that action as the sums can, by Gauss-Newton steps. */
static void ${name}_fit_sums($real terms[])
{
    $real *sums = terms + $first, share = 1;
    for (int pass = 0; pass < $n_rounds; pass++) {
        $real gaps[$m], other[$m], slopes[$n][$m], units[$n], before[$n], matrix[$m][$m];
        $real square = ${name}_gaps(terms, gaps);
        for (int j = 0; j < $n; j++) {
            $real nudge = $first_nudge$f, size = 0;
            before[j] = sums[j];
            for (int k = 0; k < $n_nudges && !(size > $noticeable$f); k++, nudge *= $factor$f) {
                sums[j] = before[j] + nudge;
                ${name}_gaps(terms, other);
                size = 0;
                for (int i = 0; i < $m; i++) size = hypot$f(size, gaps[i] - other[i]);
            }
            size = size > $noticeable$f ? 1 / size : 0;
            for (int i = 0; i < $m; i++) slopes[j][i] = (gaps[i] - other[i]) * size;
            units[j] = (sums[j] - before[j]) * size;
            sums[j] = before[j];
        }
        for (int i = 0; i < $m; i++) {
            for (int k = 0; k < $m; k++) {
                matrix[i][k] = i == k ? $damping$f : 0;
                for (int j = 0; j < $n; j++) matrix[i][k] += slopes[j][i] * slopes[j][k];
            }
        }
        /* Gauss-Jordan elimination leaves the matrix diagonal. */
        for (int i = 0; i < $m; i++) {
            for (int k = 0; k < $m; k++) {
                $real ratio = k == i ? 0 : matrix[k][i] / matrix[i][i];
                for (int j = 0; j < $m; j++) matrix[k][j] -= ratio * matrix[i][j];
                gaps[k] -= ratio * gaps[i];
            }
        }
        for (int j = 0; j < $n; j++) {
            $real step = 0;
            for (int i = 0; i < $m; i++) step += slopes[j][i] * gaps[i] / matrix[i][i];
            sums[j] += share * units[j] * step;
        }
        if (${name}_gaps(terms, other) < square) {
            share = 1;
        } else {
            for (int j = 0; j < $n; j++) sums[j] = before[j];
            share /= 2;
        }
    }
}
""")


def fitting_of_sums(name: str, terms: Terms, real: str, weights: str) -> str:
    """Return the function ``name_fit_sums``. ``weights`` declares the table of that name."""
    return _FUNCTIONS.substitute(
        name=name,
        real=real,
        f="f" * (real == "float"),
        weights=weights,
        m=terms.actions.size,
        n=len(terms.summed),
        size=terms.size,
        first=terms.sums.start,
        n_rounds=transfer.N_ROUNDS,
        damping=transfer.DAMPING,
        first_nudge=transfer.FIRST_NUDGE,
        factor=transfer.NUDGE_FACTOR,
        n_nudges=transfer.N_NUDGES,
        noticeable=transfer.NOTICEABLE,
    )
