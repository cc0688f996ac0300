// The launcher for cuda_shim.h.
#include <ucontext.h>

struct { unsigned x; } blockIdx, threadIdx;
unsigned long long exchanged[1024];

static ucontext_t launcher, fibres[1024];
static char stacks[1024][1 << 16], finished[1024];
static void (*kernel)(void **), **arguments;

void __syncthreads(void) { swapcontext(&fibres[threadIdx.x], &launcher); }

static void start(void) {
  kernel(arguments);
  finished[threadIdx.x] = 1;
}

// Returns 1 if some threads of a block finish while others wait at a barrier.
int launch(void (*function)(void **), void **args, unsigned blocks, unsigned threads, int has_barriers) {
  kernel = function, arguments = args;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
      ucontext_t *fibre = &fibres[threadIdx.x];
      finished[threadIdx.x] = !has_barriers;
      if (!has_barriers) { kernel(args); continue; }
      getcontext(fibre);
      fibre->uc_stack.ss_sp = stacks[threadIdx.x], fibre->uc_stack.ss_size = sizeof stacks[0];
      fibre->uc_link = &launcher;
      makecontext(fibre, start, 0);
    }
    while (!finished[0]) {
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) swapcontext(&launcher, &fibres[threadIdx.x]);
      for (unsigned thread = 1; thread < threads; thread++)
        if (finished[thread] != finished[0]) return 1;
    }
  }
  return 0;
}
