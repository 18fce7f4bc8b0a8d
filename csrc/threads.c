#define _GNU_SOURCE
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "platform.h"

/* A helper thread spins this long before it sleeps. Waking one costs about as much as copying 1 MB,
 * so a loop of batches only gains from helpers that are still awake. */
#define SPIN_NS 100000

struct fb_pool {
    atomic_bool busy, stopping;
    /* How many more helper threads may join the running job. Each takes a seat before it reads the
     * job, and the caller waits only for the seats taken: never for a helper yet to wake. */
    atomic_int seats;
    atomic_int finished;
    atomic_int sleepers;
    _Atomic int64_t next;
    int helpers;
    pthread_t threads[FB_MAX_THREADS];
    pthread_mutex_t lock;
    pthread_cond_t wake;

    fb_task task;
    void *context;
    int64_t count;
    int64_t failed_task;
    fb_status failure;
};

static fb_pool the_pool;

/* Also runs in the child of a fork, which has none of the parent's helpers. */
static void reset_pool(void) {
    the_pool = (fb_pool){.helpers = 0};
    pthread_mutex_init(&the_pool.lock, NULL);
    pthread_cond_init(&the_pool.wake, NULL);
}

#ifndef _WIN32 /* which has no fork, and sends no signals to threads */
/* Python warns of a fork in a process with threads, so idle helpers end before one. The next large
 * call starts new ones. */
static void stop_helpers(void) {
    fb_pool *pool = &the_pool;
    if (atomic_exchange(&pool->busy, true))
        return;
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->stopping, true);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    while (pool->helpers > 0)
        pthread_join(pool->threads[--pool->helpers], NULL);
    atomic_store(&pool->stopping, false);
    atomic_store(&pool->busy, false);
}
#endif

fb_pool *fb_create_pool(void) {
    reset_pool();
#ifndef _WIN32
    pthread_atfork(stop_helpers, NULL, reset_pool);
#endif
    return &the_pool;
}

static void run_tasks(fb_pool *pool) {
    for (int64_t task; (task = atomic_fetch_add(&pool->next, 1)) < pool->count;) {
        fb_status status = pool->task(pool->context, task);
        if (status.code == FB_OK)
            continue;
        /* Tasks start in order, so all lower ones are running already. */
        atomic_store(&pool->next, pool->count);
        pthread_mutex_lock(&pool->lock);
        if (task < pool->failed_task) {
            pool->failed_task = task;
            pool->failure = status;
        }
        pthread_mutex_unlock(&pool->lock);
    }
}

/* False if the pool stops instead. */
static bool take_seat(fb_pool *pool) {
    while (!atomic_load(&pool->stopping)) {
        for (int64_t until = fb_now_ns() + SPIN_NS; fb_now_ns() < until; fb_relax()) {
            int seats = atomic_load(&pool->seats);
            if (seats > 0 && atomic_compare_exchange_weak(&pool->seats, &seats, seats - 1))
                return true;
        }
        pthread_mutex_lock(&pool->lock);
        atomic_fetch_add(&pool->sleepers, 1);
        if (atomic_load(&pool->seats) == 0 && !atomic_load(&pool->stopping))
            pthread_cond_wait(&pool->wake, &pool->lock);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->lock);
    }
    return false;
}

static void *help(void *argument) {
    fb_pool *pool = argument;
    while (take_seat(pool)) {
        run_tasks(pool);
        atomic_fetch_add(&pool->finished, 1);
    }
    return NULL;
}

/* If the system refuses a thread, the work is shared among fewer. */
static void start_helpers(fb_pool *pool, int wanted) {
#ifndef _WIN32
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
#endif
    while (pool->helpers < wanted &&
           pthread_create(&pool->threads[pool->helpers], NULL, help, pool) == 0)
        pool->helpers++;
#ifndef _WIN32
    pthread_sigmask(SIG_SETMASK, &before, NULL);
#endif
}

static void offer_seats(fb_pool *pool, int seats) {
    atomic_store(&pool->seats, seats);
    int sleepers = atomic_load(&pool->sleepers);
    int missing = (int)fb_min(sleepers, seats - (pool->helpers - sleepers));
    if (missing <= 0)
        return;
    pthread_mutex_lock(&pool->lock);
    while (missing-- > 0)
        pthread_cond_signal(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

fb_status fb_parallel_for(fb_threads threads, int64_t count, fb_task task, void *context) {
    fb_pool *pool = threads.pool;
    int seats = (int)fb_min(threads.count, count) - 1;
    if (seats <= 0 || atomic_exchange(&pool->busy, true)) {
        for (int64_t i = 0; i < count; i++)
            FB_TRY(task(context, i));
        return fb_ok();
    }
    if (pool->helpers < seats)
        start_helpers(pool, seats);
    pool->task = task;
    pool->context = context;
    pool->count = pool->failed_task = count;
    pool->failure = fb_ok();
    atomic_store(&pool->next, 0);
    atomic_store(&pool->finished, 0);

    offer_seats(pool, seats);
    run_tasks(pool);
    int taken = seats - atomic_exchange(&pool->seats, 0);
    for (int64_t turn = 0; atomic_load(&pool->finished) < taken; turn++) {
        if (turn < 1000)
            fb_relax();
        else
            sched_yield();
    }
    fb_status status = pool->failure;
    atomic_store(&pool->busy, false);
    return status;
}
