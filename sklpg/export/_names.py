"""The names that a C function cannot have, as found with gcc 12 and glibc 2.36."""

import re

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto
if inline int long register restrict return short signed sizeof static struct switch typedef union
unsigned void volatile while asm typeof bool true false main linux unix"""
# What math.h declares or gcc builds in. Each also has forms that end in f and l.
_MATH = """c?a?(cos|sin|tan)h? atan2 cbrt ceil copysign erfc? exp(10|2|m1)? fabs fdim floor fma fmax
fmin fmod frexp hypot i?logb ldexp [lt]?gamma l?l?(rint|round) log(10|1p|2)? modf nan nearbyint
next(after|toward) pow(10)? remainder remquo scalb(l?n)? sqrt trunc [jy][01n] fpclassify signbit
is(finite|inf|nan|normal|unordered|greater(equal)?|less(equal|greater)?) (float|double)_t
math_errhandling INFINITY NAN (HUGE|FP|MATH|M)_[A-Z0-9_]+ drem finite roundeven significand sincos
c(abs|arg|exp|imag|log(10)?|onj|pow|proj|real|sqrt)"""
# The forms for other floating types.
_SIZED = """(ceil|copysign|fabs|floor|fma|fmax|fmin|nan|(nearby|r)int|round(even)?|sqrt|trunc)\
f(16|32x?|64x?|128) (fabs|finite|isinf|isnan|nan|signbit)d(32|64|128) l?gamma[fl]?_r signgam"""
# What gcc knows of the C library with no header. The rest of it, such as "step", is free.
_LIBRARY = """abort exit fork exec(l[ep]?|v[ep]?) (imax|l|ll)?abs ffs(imax|l|ll)? (dc?)?gettext
(aligned_|c|m|re)alloc alloca free posix_memalign b(cmp|copy|zero) r?index mem(chr|cmp|move|p?cpy)
memset stpn?cpy strn?(casecmp|cat|cmp|cpy|dup|len) str(r?chr|c?spn|fmon|ftime|pbrk|str)
v?(f|s|sn)?printf v?[fs]?scanf (f?(printf|putc|puts)|fwrite|putchar)(_unlocked)? (is|to)ascii
isw?(alnum|alpha|blank|cntrl|x?digit|graph|lower|print|punct|space|upper) tow?(lower|upper)
fe(clear|hold|raise|test)except fe[gs]et(env|exceptflag|round) feupdateenv"""
_TAKEN = re.compile(
    "|".join([*f"{_KEYWORDS} {_SIZED} {_LIBRARY}".split(), *(f"{x}[fl]?" for x in _MATH.split())])
)


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"name must be a letter, then letters, digits or _; got {name!r}.")
    if _TAKEN.fullmatch(name):
        raise ValueError(f"C or its library uses the name {name!r}. Choose another.")
