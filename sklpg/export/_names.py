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
# What gcc knows of the C library with no header.
_LIBRARY = """abort exit fork exec(l[ep]?|v[ep]?) (imax|l|ll)?abs ffs(imax|l|ll)? (dc?)?gettext
(aligned_|c|m|re)alloc alloca free posix_memalign b(cmp|copy|zero) r?index mem(chr|cmp|move|p?cpy)
memset stpn?cpy strn?(casecmp|cat|cmp|cpy|dup|len) str(r?chr|c?spn|fmon|ftime|pbrk|str)
v?(f|s|sn)?printf v?[fs]?scanf (f?(printf|putc|puts)|fwrite|putchar)(_unlocked)? (is|to)ascii
isw?(alnum|alpha|blank|cntrl|x?digit|graph|lower|print|punct|space|upper) tow?(lower|upper)
fe(clear|hold|raise|test)except fe[gs]et(env|exceptflag|round) feupdateenv"""
# What the other headers of standard C declare, which the caller's file may well include.
_HEADERS = r"""\w+_t (atomic|memory_order|pthread|cnd|mtx|thrd|tss|va|si|sa|sigev)_\w+ memory_order
(clock|timer)_(create|delete|nanosleep|[gs]et(time|res|overrun|cpuclockid)) u_?(char|int|long|short)
align(as|of) (and|not|x?or)(_eq)? bit(and|or) compl complex noreturn offsetof (static_)?assert errno
thread_local call_once once_flag kill_dependency (asc|c|gm|local|mk|diff)?time(_r)? clock daylight
dysize nanosleep time(gm|local|zone|spec_get) tz(name|set) (at_quick_|at|on_|quick_)exit
ato(f|i|ll?) a64l l64a (arc4)?random(_r|_buf|_uniform)? s?rand(om)?(_r)?
([dejlmns]rand|lcong|seed)48(_r)?
(init|set)state(_r)? (be|le)(16|32|64)toh hto(be|le)(16|32|64) bsearch qsort (imax|l|ll)?div
q?[efg]cvt(_r)? (clear|get|put|set|unset)env system getloadavg getsubopt mk[ds]?temps? realpath
reallocarray valloc rpmatch p?select fd_(mask|set) std(err|in|out) [fp]close (f|fd|fmem|fre|p)open
open_w?memstream (clearerr|feof|ferror|fflush|fileno|fread|f?getc|getchar)(_unlocked)? f[gs]etpos
fgets f(seek|tell)o? f(try|un)?lockfile get(delim|line|w) putw ungetw?c v?dprintf perror ctermid
re(move|name(at)?|wind) set(buf(fer)?|linebuf|vbuf) te?mp(nam(_r)?|file) [LP]_(ctermid|tmpnam)
(dup|free|new|set|use)locale localeconv (sig)?(longjmp|setjmp|jmp_buf) kill(pg)? raise
[gps]?signal psiginfo sig(action|(add|del|empty|fill)set|(alt)?stack|block|([gs]et|proc)?mask)
sig(interrupt|ismember|pending|queue|return|suspend|(timed)?wait(info)?) explicit_bzero memccpy
str(coll|error|n?casecmp|ftime|xfrm)(_[lr])? str(sep|signal) (str|wcs)to(k(_r)?|[dfq]|ld|u?(l|ll|q))
(str|wcs)to[iu]max wcs[a-z]+(_l)? wmem[a-z]+ wcpn?cpy wc(r?tomb|tob) btowc c(16|32)rtomb fwide
mb(r?len|rtoc(16|32)|r?towc|sinit|s(n?r)?towcs) v?[fs]?w(printf|scanf) f?(get|put)w(c|s|char)
((is|to)w?(alnum|alpha|ascii|blank|cntrl|x?digit|graph|lower|print|punct|space|upper))_l
(is|to)?wc(type|trans)(_l)? NULL EOF FILE BUFSIZ I EDOM ERANGE EILSEQ CLOCKS_PER_SEC CHAR_BIT
SIG(ABRT|FPE|ILL|INT|SEGV|TERM|_[A-Z]+) (EXIT|FE|FLT|L?DBL|LC|SEEK)_[A-Z_]+
(U?(CHAR|SHRT|INT\d*|L?LONG)|RAND|SIZE)_M(AX|IN)"""
_OTHERS = f"{_KEYWORDS} {_SIZED} {_LIBRARY} {_HEADERS}"
_TAKEN = re.compile("|".join([*_OTHERS.split(), *(f"{x}[fl]?" for x in _MATH.split())]))


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"name must be a letter, then letters, digits or _; got {name!r}.")
    if _TAKEN.fullmatch(name):
        raise ValueError(f"C or its library uses the name {name!r}. Choose another.")
