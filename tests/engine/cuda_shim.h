// Just enough of CUDA to run generated kernels on the CPU. Blocks run one after another, and the threads of
// a block are fibres that take turns at each barrier.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

extern "C" {
struct Place { unsigned x; };
extern Place blockIdx, threadIdx;
extern unsigned long long exchanged[1024];
void __syncthreads();
void *memcpy(void *, const void *, unsigned long);
#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(sqrt) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(pow)
}

static void atomicMax(long long *place, long long value) { *place = *place < value ? value : *place; }
static void atomicMin(long long *place, long long value) { *place = *place < value ? *place : value; }
static void atomicAdd(unsigned long long *place, unsigned long long value) { *place += value; }

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
  if (distance >= 32) __builtin_trap();
  memcpy(&exchanged[threadIdx.x], &value, sizeof value);
  __syncthreads();
  memcpy(&value, &exchanged[threadIdx.x ^ distance], sizeof value);
  __syncthreads();
  return value;
}

template <class... Pointer> void call(void (*kernel)(Pointer...), void **args) {
  struct Call { Call(void (*kernel)(Pointer...), Pointer... pointers) { kernel(pointers...); } };
  Call{kernel, (Pointer)*args++...};  // braces fix the order of evaluation
}
