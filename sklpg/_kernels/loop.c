/* The closed loop of policies on a model: its costs, and their gradient by the policies' weights.
 *
 * program.py says what a program is, and twin.py does the same as this file in NumPy. A value
 * holds one number for each of LANES scenarios. Every inner loop is over those lanes, so the
 * compiler turns it into vector instructions. The module uses only Python's stable interface, so
 * one build serves every version of Python.
 */

/* GCC would merge the loops of a product with one output, and then not vectorise them. It would
 * also turn the copies of single values into calls. Older versions forget the other flags here. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#pragma GCC optimize("no-loop-unroll-and-jam", "no-tree-loop-distribute-patterns")
#pragma GCC optimize("no-trapping-math")
#endif

#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Python 3.12 and older parse "y#" only under this name. It is in the stable interface, but newer
 * headers no longer choose it, so what was built with those would fail on an older Python. */
PyAPI_FUNC(int) _PyArg_ParseTuple_SizeT(PyObject *, const char *, ...);

#if defined(__x86_64__) || defined(_M_X64)
#define FLUSHES_DENORMALS
#include <xmmintrin.h>
#endif
/* On Windows, GCC does not align the stack for wide vectors. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(_WIN32) && !defined(__CYGWIN__)
#define CHOOSES_INSTRUCTIONS
#endif
#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline))
#elif defined(_MSC_VER)
#define INLINE static __forceinline
#define restrict __restrict
#else
#define INLINE static inline
#endif

#define LANES 32
#define EACH for (int l = 0; l < LANES; l++)
#define AT_ONCE 4  /* outputs of a matrix product, whose sums stay in registers */
#define N_KNEES 6  /* for the size of an error, and as many for its square */
#define N_PRICES (3 + 4 * N_KNEES)
#define ALIGNMENT 64

typedef float Value[LANES];
enum { LINEAR, POLICY, PRODUCT, CLIP, COSINE, DECAY, LARGEST, BLOCKED, SUM, PRICE, N_OPERATIONS };

typedef struct {
    int32_t operation, column, n_outputs, n_inputs, operands, numbers;
} Instruction;

typedef struct {
    const Instruction *code;
    const int32_t *operands;
    const int32_t *traced; /* what is returned for each step; if nothing, the total cost is */
    Py_ssize_t *carried;   /* the places in earlier rows that are still needed, oldest first */
    Py_ssize_t n_instructions, n_operands, n_constants, n_weights, n_carried;
    Py_ssize_t width, n_lags, n_tracks, n_steps, n_traced;
} Program;

/* One policy on one block of scenarios. */
typedef struct {
    const float *constants, *weights;
    const Value *history, *tracks;
    Value *tape, *adjoints, *by_weights; /* the last two are NULL unless a gradient is wanted */
    Value *results;
} Run;

/* Outputs j, ..., j + n - 1 of a matrix times the inputs, each added to an operand of its own. */
INLINE void multiply(Value *row, const Instruction *it, const int32_t *in, const float *matrix,
                     int j, const int n) {
    Value sums[AT_ONCE];
    const Py_ssize_t size = it->n_inputs;
    for (int k = 0; k < n; k++) EACH sums[k][l] = row[in[size + j + k]][l];
    for (Py_ssize_t i = 0; i < size; i++) {
        const float *x = row[in[i]];
        for (int k = 0; k < n; k++) EACH sums[k][l] += matrix[(j + k) * size + i] * x[l];
    }
    for (int k = 0; k < n; k++) EACH row[it->column + j + k][l] = sums[k][l];
}

INLINE void multiply_back(Value *by, const Instruction *it, const int32_t *in, const float *matrix,
                          int j, const int n) {
    Value seeds[AT_ONCE];
    const Py_ssize_t size = it->n_inputs;
    for (int k = 0; k < n; k++) EACH seeds[k][l] = by[it->column + j + k][l];
    for (int k = 0; k < n; k++) {
        float *restrict to = by[in[size + j + k]];
        EACH to[l] += seeds[k][l];
    }
    for (Py_ssize_t i = 0; i < size; i++) {
        float *restrict to = by[in[i]], factors[AT_ONCE];
        for (int k = 0; k < n; k++) factors[k] = matrix[(j + k) * size + i];
        EACH {
            float sum = to[l];
            for (int k = 0; k < n; k++) sum += factors[k] * seeds[k][l];
            to[l] = sum;
        }
    }
}

/* The size of a block must be a constant, or its sums would not stay in registers. */
#define IN_BLOCKS(function, ...)                                          \
    for (int j = 0; j < n; j += AT_ONCE) {                                \
        if (n - j >= AT_ONCE) function(__VA_ARGS__, j, AT_ONCE);          \
        else if (n - j == 3) function(__VA_ARGS__, j, 3);                 \
        else if (n - j == 2) function(__VA_ARGS__, j, 2);                 \
        else function(__VA_ARGS__, j, 1);                                 \
    }

INLINE float square(float x) { return x * x; }

/* Taylor's series, after taking off whole turns. The library's functions are not vectorised.
 * The last term gives NaN where x is not finite, so that a runaway does not look like a rest. */
INLINE float cosine(float x) {
    float turns = x * 0.159154943f;
    turns = turns < 1e6f ? turns : 1e6f;
    turns = turns > -1e6f ? turns : -1e6f;
    turns = fabsf(turns - (float)(int32_t)turns);
    const float y = 6.28318531f * (fabsf(turns - 0.5f) - 0.25f), s = y * y;
    return y * (1 - s * (1.f / 6) * (1 - s * (1.f / 20) * (1 - s * (1.f / 42) *
               (1 - s * (1.f / 72) * (1 - s * (1.f / 110)))))) + 0 * x;
}

/* exp(-x), as the eighth power of exp(-x / 8), whose series has no zero. It is good to six digits
 * where |x| < 2, and within 1e-6 above that. Far below -2 it is wrong, so programs clip x. */
INLINE float decay(float x) {
    const float y = 0.125f * x;
    const float z = 1 / (1 + y * (1 + y * 0.5f * (1 + y * (1.f / 3) * (1 + y * 0.25f *
                        (1 + y * 0.2f * (1 + y * (1.f / 6)))))));
    return square(square(square(z)));
}

INLINE void forward(const Program *p, const Run *r, Value *row) {
    for (const Instruction *it = p->code; it < p->code + p->n_instructions; it++) {
        const int32_t *in = p->operands + it->operands;
        const float *c = (it->operation == POLICY ? r->weights : r->constants) + it->numbers;
        const int n = it->n_outputs;
        if (it->operation <= POLICY) {
            IN_BLOCKS(multiply, row, it, in, c)
            continue;
        }
        for (int j = 0; j < n; j++) {
            const float *x = row[in[j]];
            Value out;
            switch (it->operation) {
            case PRODUCT: EACH out[l] = x[l] * row[in[n + j]][l]; break;
            case CLIP: {
                const float low = c[j], high = c[n + j];
                EACH out[l] = x[l] > low ? x[l] : low;
                EACH out[l] = out[l] < high ? out[l] : high;
                break;
            }
            case COSINE: EACH out[l] = cosine(x[l]); break;
            case DECAY: EACH out[l] = decay(x[l]); break;
            case LARGEST: /* of equal ones, the first; if any is NaN, none */
                EACH out[l] = x[l] == x[l];
                for (int i = 0; i < j; i++) EACH out[l] = x[l] > row[in[i]][l] ? out[l] : 0;
                for (int i = j + 1; i < n; i++) EACH out[l] = x[l] >= row[in[i]][l] ? out[l] : 0;
                break;
            case BLOCKED: {
                const float *push = row[in[n + j]], low = c[j], high = c[n + j];
                EACH out[l] = ((x[l] >= high) & (push[l] >= 0)) | ((x[l] <= low) & (push[l] <= 0));
                break;
            }
            case SUM: {
                const float *step = row[in[n + j]], *held = row[in[2 * n + j]];
                EACH out[l] = x[l] + step[l] * !((held[l] >= 0) & (x[l] * step[l] > 0));
                break;
            }
            default: { /* PRICE */
                const float *price = c + j * N_PRICES;
                EACH out[l] = x[l] * (price[0] + price[2] * x[l]) + price[1] * fabsf(x[l]);
                for (int k = 0; k < 2 * N_KNEES; k++) {
                    const float a = price[3 + k], knee = price[3 + 2 * N_KNEES + k];
                    if (a == 0) continue;
                    if (k < N_KNEES) EACH out[l] += a * fabsf(x[l]) / (fabsf(x[l]) + knee);
                    else EACH out[l] += a * x[l] * x[l] / (x[l] * x[l] + knee);
                }
            }
            }
            memcpy(row[it->column + j], out, sizeof out);
        }
    }
}

/* Add the derivatives by this row's operands. Comparisons have none. */
INLINE void backward(const Program *p, const Run *r, Value *row, Value *by) {
    for (Py_ssize_t k = p->n_instructions; k--;) {
        const Instruction *it = p->code + k;
        const int32_t *in = p->operands + it->operands;
        const float *c = (it->operation == POLICY ? r->weights : r->constants) + it->numbers;
        const int n = it->n_outputs;
        if (it->operation <= POLICY) {
            IN_BLOCKS(multiply_back, by, it, in, c)
            for (int j = 0; j < n && it->operation == POLICY; j++)
                for (int i = 0; i < it->n_inputs; i++) {
                    float *restrict to = r->by_weights[it->numbers + j * it->n_inputs + i];
                    const float *seed = by[it->column + j], *x = row[in[i]];
                    EACH to[l] += seed[l] * x[l];
                }
            continue;
        }
        for (int j = 0; j < n && it->operation != LARGEST && it->operation != BLOCKED; j++) {
            const float *x = row[in[j]], *out = row[it->column + j];
            Value seed, slope;
            memcpy(seed, by[it->column + j], sizeof seed);
            switch (it->operation) {
            case PRODUCT:
                EACH slope[l] = seed[l] * x[l];
                EACH by[in[n + j]][l] += slope[l];
                EACH slope[l] = row[in[n + j]][l];
                break;
            case CLIP: EACH slope[l] = out[l] == x[l]; break;
            case COSINE: EACH slope[l] = cosine(x[l] + 1.57079633f); break;
            case DECAY: EACH slope[l] = -out[l]; break;
            case SUM: {
                const float *step = row[in[n + j]], *held = row[in[2 * n + j]];
                EACH slope[l] = seed[l] * !((held[l] >= 0) & (x[l] * step[l] > 0));
                EACH by[in[n + j]][l] += slope[l];
                EACH slope[l] = 1;
                break;
            }
            default: { /* PRICE */
                const float *price = c + j * N_PRICES;
                EACH slope[l] = price[1];
                for (int i = 0; i < 2 * N_KNEES; i++) {
                    const float a = price[3 + i], knee = price[3 + 2 * N_KNEES + i];
                    if (a == 0) continue;
                    if (i < N_KNEES) EACH slope[l] += a * knee / square(fabsf(x[l]) + knee);
                    else EACH slope[l] += 2 * a * knee * fabsf(x[l]) / square(square(x[l]) + knee);
                }
                EACH slope[l] = copysignf(1, x[l]) * slope[l] + price[0] + 2 * price[2] * x[l];
            }
            }
            EACH by[in[j]][l] += seed[l] * slope[l];
        }
    }
}

/* Only a gradient needs a row for each step. Otherwise one row is reused, so that it stays in the
 * cache, and what later steps need is carried into the rows before it. So too for the adjoints. */
INLINE void run(const Program *p, const Run *r) {
    const Py_ssize_t width = p->width, past = p->n_lags * width;
    Value *const first = r->tape + past, *row = first;
    double totals[LANES] = {0};
    memcpy(r->tape, r->history, past * sizeof(Value));
    for (Py_ssize_t t = 0; t < p->n_steps; t++) {
        for (Py_ssize_t i = 0; i < p->n_tracks; i++)
            memcpy(row[i], r->tracks[t * p->n_tracks + i], sizeof(Value));
        forward(p, r, row);
        EACH totals[l] += row[width - 1][l];
        for (Py_ssize_t i = 0; i < p->n_traced; i++)
            memcpy(r->results[t * p->n_traced + i], row[p->traced[i]], sizeof(Value));
        if (r->adjoints) row += width;
        else
            for (Py_ssize_t i = 0; i < p->n_carried; i++)
                memcpy(row[p->carried[i]], row[p->carried[i] + width], sizeof(Value));
    }
    if (!p->n_traced) EACH r->results[0][l] = (float)totals[l];
    if (!r->adjoints) return;
    Value *const by = r->adjoints + past;
    memset(r->adjoints, 0, (past + width) * sizeof(Value));
    while (row > first) {
        row -= width;
        EACH by[width - 1][l] += 1;
        backward(p, r, row, by);
        memset(by, 0, width * sizeof(Value));
        for (Py_ssize_t i = p->n_carried; i--;) {
            memcpy(by[p->carried[i] + width], by[p->carried[i]], sizeof(Value));
            memset(by[p->carried[i]], 0, sizeof(Value));
        }
    }
}

static void run_anywhere(const Program *p, const Run *r) { run(p, r); }

#ifdef CHOOSES_INSTRUCTIONS
__attribute__((target("avx2,fma"))) static void run_avx2(const Program *p, const Run *r) {
    run(p, r);
}
__attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,fma"))) static void run_avx512(
    const Program *p, const Run *r) {
    run(p, r);
}
#endif

/* The bits of the widest vectors that this processor has, among those that were compiled for. */
static long widest_vectors(void) {
#ifdef CHOOSES_INSTRUCTIONS
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        const int has_512 = __builtin_cpu_supports("avx512f") &&
                            __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512bw");
        return has_512 ? 512 : 256;
    }
#endif
    return 128;
}

static void run_with(long bits, const Program *p, const Run *r) {
#ifdef FLUSHES_DENORMALS
    /* A loop that settles reaches denormal numbers, which are slow on these processors. Round them
     * to 0 meanwhile. The mode belongs to this thread alone. */
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
#endif
#ifdef CHOOSES_INSTRUCTIONS
    (bits >= 512 ? run_avx512 : bits >= 256 ? run_avx2 : run_anywhere)(p, r);
#else
    (void)bits;
    run_anywhere(p, r);
#endif
#ifdef FLUSHES_DENORMALS
    _mm_setcsr(mode);
#endif
}

/* Whether each instruction stays within the tape and the arrays, and reads only what is set. */
static int is_sound(const Program *p) {
    static const int operands_each[N_OPERATIONS] = {1, 1, 2, 1, 1, 1, 1, 2, 3, 1};
    static const int numbers_each[N_OPERATIONS] = {0, 0, 0, 2, 0, 0, 0, 2, 0, N_PRICES};
    int64_t column = p->n_tracks;
    for (const Instruction *it = p->code; it < p->code + p->n_instructions; it++) {
        if (it->operation < 0 || it->operation >= N_OPERATIONS || it->column != column ||
            it->n_outputs < 1 || it->n_inputs < 0 || it->operands < 0 || it->numbers < 0 ||
            (it->operation > POLICY && it->n_inputs))
            return 0;
        const int64_t n = it->n_outputs, shared = it->n_inputs;
        const int64_t stop = it->operands + shared + n * operands_each[it->operation];
        const int64_t last = it->numbers + n * (shared + numbers_each[it->operation]);
        const int64_t n_numbers = it->operation == POLICY ? p->n_weights : p->n_constants;
        if (stop > p->n_operands || last > n_numbers) return 0;
        if (stop > INT32_MAX || last > INT32_MAX || column + n > INT32_MAX - AT_ONCE)
            return 0; /* the loops count in int */
        for (int64_t i = it->operands; i < stop; i++)
            if (p->operands[i] >= column || p->operands[i] < -p->n_lags * p->width) return 0;
        column += n;
    }
    for (Py_ssize_t i = 0; i < p->n_traced; i++)
        if (p->traced[i] >= p->width || p->traced[i] < -p->n_lags * p->width) return 0;
    return column == p->width;
}

/* List the earlier places that are read, and those through which their values pass. The list has
 * room for all earlier places, and first serves as a flag for each. */
static void find_carried(Program *p) {
    const Py_ssize_t past = p->n_lags * p->width;
    Py_ssize_t *const is_needed = p->carried + past;
    memset(p->carried, 0, past * sizeof *p->carried);
    for (Py_ssize_t i = 0; i < p->n_operands + p->n_traced; i++) {
        const Py_ssize_t place = i < p->n_operands ? p->operands[i] : p->traced[i - p->n_operands];
        if (-past <= place && place < 0) is_needed[place] = 1;
    }
    p->n_carried = 0;
    for (Py_ssize_t place = -past; place < 0; place++) {
        if (!is_needed[place]) continue;
        if (place + p->width < 0) is_needed[place + p->width] = 1;
        p->carried[p->n_carried++] = place;
    }
}

typedef struct {
    const char *bytes;
    Py_ssize_t size;
} Buffer;

/* Whether it holds that many items of four bytes. A double holds the count without overflowing. */
static int holds(Buffer buffer, double count) {
    return (uintptr_t)buffer.bytes % 4 == 0 && (double)buffer.size == 4 * count;
}

static PyObject *simulate(PyObject *module, PyObject *arguments) {
    Buffer code, operands, traced, constants, weights, history, tracks;
    Py_ssize_t n_policies, n_blocks, track_steps;
    Program p;
    int wants_gradient;
    long bits;
    (void)module;
    if (!_PyArg_ParseTuple_SizeT(
            arguments, "y#y#y#y#y#y#y#nnnnnnnnnpl", &code.bytes, &code.size, &operands.bytes,
            &operands.size, &traced.bytes, &traced.size, &constants.bytes, &constants.size,
            &weights.bytes, &weights.size, &history.bytes, &history.size, &tracks.bytes,
            &tracks.size, &n_policies, &p.n_weights, &n_blocks, &p.n_constants, &p.n_lags,
            &p.width, &track_steps, &p.n_tracks, &p.n_steps, &wants_gradient, &bits))
        return NULL;
    p.n_instructions = code.size / (Py_ssize_t)sizeof(Instruction);
    p.n_operands = operands.size / 4, p.n_traced = traced.size / 4;
    const double lanes = (double)n_blocks * LANES;
    if (!(n_policies > 0 && n_blocks > 0 && p.width > 0 && p.n_lags >= 0 && p.n_tracks >= 0 &&
          p.n_steps > 0 && p.n_steps <= track_steps && holds(traced, (double)p.n_traced) &&
          holds(code, 6. * p.n_instructions) && holds(operands, (double)p.n_operands) &&
          holds(constants, (double)n_blocks * p.n_constants) &&
          holds(weights, (double)n_policies * p.n_weights) &&
          holds(history, lanes * p.n_lags * p.width) &&
          holds(tracks, lanes * track_steps * p.n_tracks)))
        return PyErr_Format(PyExc_ValueError, "The arrays do not have the sizes that were given.");
    p.code = (const Instruction *)code.bytes, p.operands = (const int32_t *)operands.bytes;
    p.traced = (const int32_t *)traced.bytes;
    if (!is_sound(&p))
        return PyErr_Format(PyExc_ValueError, "The program does not stay within its arrays.");

    /* This bounds the Values that are allocated, so that none of the sizes below can overflow. */
    const double n_rows = 3. * p.n_lags + 2 + (wants_gradient ? (double)p.n_steps : 0);
    const double per_policy = n_blocks * ((double)p.n_steps * p.n_traced + 1) + p.n_weights;
    if (n_rows * p.width + n_policies * per_policy > (double)(PY_SSIZE_T_MAX / 2 / sizeof(Value)))
        return PyErr_NoMemory();
    const Py_ssize_t n_each = (p.n_traced ? p.n_steps * p.n_traced : 1) * LANES; /* of one run */
    const Py_ssize_t reused = (p.n_lags + 1) * p.width;
    const Py_ssize_t n_taped = wants_gradient ? (p.n_lags + p.n_steps) * p.width : reused;
    const Py_ssize_t n_slopes = wants_gradient ? p.n_weights : 0;
    const Py_ssize_t n_results = n_policies * (n_blocks * n_each + n_slopes);
    PyObject *answer = PyBytes_FromStringAndSize(NULL, n_results * (Py_ssize_t)sizeof(float));
    if (!answer) return NULL;
    const Py_ssize_t n_values = n_taped + reused + n_slopes;
    char *memory = malloc(ALIGNMENT + n_values * sizeof(Value) + reused * sizeof *p.carried);
    if (!memory) {
        Py_DECREF(answer);
        return PyErr_NoMemory();
    }
    float *results = (float *)PyBytes_AsString(answer);
    Run r = {.tape = (Value *)(memory + ALIGNMENT - (uintptr_t)memory % ALIGNMENT)};
    if (wants_gradient) r.adjoints = r.tape + n_taped, r.by_weights = r.adjoints + reused;
    p.carried = (Py_ssize_t *)(r.tape + n_values);
    find_carried(&p);
    bits = bits < widest_vectors() ? bits : widest_vectors();

    for (Py_ssize_t i = 0; i < n_policies; i++) {
        if (PyErr_CheckSignals()) { /* Ctrl-C waits for one policy at most */
            Py_CLEAR(answer);
            break;
        }
        float *slopes = results + n_policies * n_blocks * n_each + i * n_slopes;
        Py_BEGIN_ALLOW_THREADS
        if (wants_gradient) memset(r.by_weights, 0, n_slopes * sizeof(Value));
        r.weights = (const float *)weights.bytes + i * p.n_weights;
        for (Py_ssize_t b = 0; b < n_blocks; b++) {
            r.constants = (const float *)constants.bytes + b * p.n_constants;
            r.history = (const Value *)history.bytes + b * p.n_lags * p.width;
            r.tracks = (const Value *)tracks.bytes + b * p.n_tracks * track_steps;
            r.results = (Value *)(results + (i * n_blocks + b) * n_each);
            run_with(bits, &p, &r);
        }
        for (Py_ssize_t k = 0; k < n_slopes; k++) {
            slopes[k] = 0;
            EACH slopes[k] += r.by_weights[k][l];
        }
        Py_END_ALLOW_THREADS
    }
    free(memory);
    return answer;
}

static PyMethodDef methods[] = {
    {"simulate", simulate, METH_VARARGS, "Return the results, and then any gradients, as bytes."},
    {NULL, NULL, 0, NULL},
};
static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "loop", .m_methods = methods};

PyMODINIT_FUNC PyInit_loop(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "WIDEST_VECTORS", widest_vectors()) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED /* calls share nothing, so a free-threaded Python may stay so */
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
