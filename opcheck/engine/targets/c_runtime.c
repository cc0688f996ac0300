// What every generated C module runs on: a thread pool and a launch loop. It is compiled once for each machine.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

typedef long long i64;
typedef void Kernel(void **args, i64 begin, i64 end, char *scratch);

enum { MAX_THREADS = 256, SPINS = 40000 };

static struct { Kernel *kernel; void **args; char *scratch; i64 scratch_size, chunk; int threads; } job;
static struct { _Alignas(128) atomic_llong next; i64 end; } shares[MAX_THREADS];
static atomic_uint generation;  // odd while a job is open
static atomic_int working, sleeping, owned;
static int started = 1;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static void relax(int spins) {
  if (spins % 256 == 255) sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

enum { HEADER = 64 };

// A launch's tasks come to a thread a few at a time. In the words before its scratch, a kernel may note what the
// scratch holds. The first is 0 at the start.
static char *fresh(char *block) {
  *(i64 *)block = 0;
  return block + HEADER;
}

// Each thread starts on its own share, which keeps its cache warm from one launch to the next.
static void work(int thread) {
  char *scratch = fresh(job.scratch + thread * job.scratch_size);
  for (int k = 0; k < job.threads; k++) {
    int share = (thread + k) % job.threads;
    for (i64 begin, end = shares[share].end; (begin = atomic_fetch_add(&shares[share].next, job.chunk)) < end;)
      job.kernel(job.args, begin, begin + job.chunk < end ? begin + job.chunk : end, scratch);
  }
}

static void *serve(void *argument) {
  int thread = (int)(size_t)argument;
  for (unsigned seen = 0;;) {
    for (int spins = 0; generation == seen && spins < SPINS; spins++) relax(spins);
    if (generation == seen) {
      pthread_mutex_lock(&mutex);
      for (sleeping++; generation == seen;) pthread_cond_wait(&wake, &mutex);
      sleeping--;
      pthread_mutex_unlock(&mutex);
    }
    seen = generation;
    if (seen & 1) {
      working++;
      if (generation == seen && thread < job.threads) work(thread);
      working--;
    }
  }
  return 0;
}

static void forget_threads(void) {
  started = 1, generation = 0, working = 0, sleeping = 0, owned = 0;
  mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER, wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, forget_threads); }

static void launch(Kernel *kernel, void **args, i64 tasks, int threads, char *scratch, i64 scratch_size) {
  if (threads > MAX_THREADS) threads = MAX_THREADS;
  if (threads < 2 || atomic_exchange(&owned, 1)) {
    kernel(args, 0, tasks, fresh(scratch));
    return;
  }
  // If a thread cannot start, the others take its share.
  for (pthread_t id; started < threads && !pthread_create(&id, 0, serve, (void *)(size_t)started);) started++;
  job.kernel = kernel, job.args = args, job.scratch = scratch, job.scratch_size = scratch_size;
  job.threads = threads, job.chunk = (tasks + 8 * threads - 1) / (8 * threads);
  for (int k = 0; k < threads; k++) shares[k].next = tasks * k / threads, shares[k].end = tasks * (k + 1) / threads;
  generation++;
  if (sleeping) {
    pthread_mutex_lock(&mutex);
    pthread_cond_broadcast(&wake);
    pthread_mutex_unlock(&mutex);
  }
  work(0);
  generation++;
  for (int spins = 0; working; spins++) relax(spins);
  owned = 0;
}

// Each call is a kernel, its tasks, its threads, the scratch for each, its numbers of pointers and of sizes,
// a (slot, offset) pair for each pointer, and the sizes.
typedef struct {
  const i64 *calls;
  i64 count;
  char **arrays;  // a NumPy object for each slot
  i64 data_field;
  char *scratch;
} Launches;

void opcheck_run(const Launches *all) {
  const i64 *call = all->calls;
  for (i64 left = all->count; left--;) {
    void *room[call[4] + call[5]], **args = room + call[5];
    const i64 *next = call + 6;
    for (int k = 0; k < call[4]; k++, next += 2)
      args[k] = *(char **)(all->arrays[next[0]] + all->data_field) + next[1];
    for (int k = 0; k < call[5]; k++) args[-1 - k] = (void *)*next++;
    launch((Kernel *)call[0], args, call[1], call[2], all->scratch, call[3]);
    call = next;
  }
}
