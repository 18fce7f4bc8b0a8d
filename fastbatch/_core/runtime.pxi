# What the kernels may use of the machine: how many threads, and which vector instructions.


cdef extern from "threads.h" nogil:
    ctypedef struct fb_pool
    ctypedef struct fb_threads:
        fb_pool *pool
        int count

    int FB_MAX_THREADS
    fb_pool *fb_create_pool()


cdef extern from "platform.h" nogil:
    ctypedef enum fb_simd:
        FB_SIMD_NONE
        FB_SIMD_AVX2
        FB_SIMD_AVX512

    fb_simd fb_detect_simd()
    int64_t fb_now_ns()


cdef extern from *:
    """
    static _Thread_local int fb_in_worker, fb_streak;
    static _Thread_local int64_t fb_last_call_ns;
    static _Atomic int fb_chosen_count, fb_default_count;
    """
    # Each thread has its own of these.
    bint fb_in_worker
    int streak "fb_streak"
    int64_t last_call_ns "fb_last_call_ns"
    # Any thread may set these to 0 at any moment, so read each only once.
    int chosen_count "fb_chosen_count"
    int default_count "fb_default_count"


MAX_THREADS = FB_MAX_THREADS
cdef tuple SIMD_NAMES = ("none", "avx2", "avx512")

# A thread is worth waking only if it has this much to move.
cdef int64_t BYTES_PER_THREAD = 256 * 1024
# In a tight loop over batches the pool's threads stay awake, so far less is worth sharing out.
# Such a loop shows as a streak of calls at short intervals.
cdef int64_t BYTES_IN_A_LOOP = 32 * 1024
cdef int64_t LOOP_INTERVAL_NS = 50_000
cdef int LOOP_STREAK = 8

cdef fb_pool *thread_pool = fb_create_pool()
cdef fb_simd simd_level = fb_detect_simd()


cdef int count_from_environment() except -1:
    text = os.environ.get("FASTBATCH_NUM_THREADS", "").strip()
    if not text:
        return min(usable_cpus(), FB_MAX_THREADS)
    if not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise ValueError(
            f"FASTBATCH_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, not {text!r}"
        )
    return int(text)


cdef bint in_loader_worker() except -1:
    if fb_in_worker:
        return True
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


cdef int count_threads() except -1:
    global default_count
    if in_loader_worker():
        return 1
    cdef int count = chosen_count
    if not count:
        count = default_count
    if not count:
        count = count_from_environment()
        default_count = count
    return count


cdef bint in_tight_loop() noexcept:
    global streak, last_call_ns
    cdef int64_t now = fb_now_ns()
    streak = min(streak + 1, LOOP_STREAK) if now - last_call_ns < LOOP_INTERVAL_NS else 0
    last_call_ns = now
    return streak == LOOP_STREAK


cdef fb_threads threads_for(int64_t work_bytes, bint detects_loops=True) except *:
    """The threads for a kernel that moves about this many bytes.

    A `Gather` does not detect loops: the many arrays of one batch would pass for one, and wake
    threads that then have nothing more to do.
    """
    cdef int64_t useful = work_bytes // BYTES_PER_THREAD
    if useful < 2 and detects_loops and work_bytes >= BYTES_IN_A_LOOP and in_tight_loop():
        useful = 2
    return fb_threads(thread_pool, 1 if useful < 2 else <int>min(useful, count_threads()))


cdef fb_simd simd() noexcept nogil:
    return simd_level


def thread_count():
    return count_threads()


def choose_thread_count(int count):
    """Fixes the count; 0 goes back to the environment's."""
    global chosen_count, default_count
    chosen_count, default_count = count, 0


def enter_worker():
    """Marks the calling thread as a loader's worker, whose kernels run on it alone."""
    global fb_in_worker
    fb_in_worker = True


def simd_paths():
    """The names of the vector paths that this processor can run, narrowest first."""
    return SIMD_NAMES[:fb_detect_simd() + 1]


def simd_path():
    return SIMD_NAMES[simd_level]


def limit_simd(name):
    """Uses no vector path wider than `name`."""
    global simd_level
    if name not in SIMD_NAMES:
        raise ValueError(f"FASTBATCH_SIMD must be one of {', '.join(SIMD_NAMES)}, not {name!r}")
    simd_level = <fb_simd><int>min(SIMD_NAMES.index(name), <int>fb_detect_simd())


limit_simd(os.environ.get("FASTBATCH_SIMD") or "avx512")
