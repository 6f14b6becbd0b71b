// Enough of CUDA to run a generated kernel on the host. Blocks run one after another. Each thread of a block is a
// coroutine, and they take turns from one barrier or shuffle to the next.
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__ static
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

static struct Thread {
    jmp_buf place;  // Switching by `_longjmp` needs no system call, unlike `swapcontext`.
    bool done;
    int shuffles;
    double offered[2];  // Alternate shuffles use each, so that no thread overwrites what another has yet to read.
    alignas(16) char stack[1 << 16];
} threads[1024];
static jmp_buf scheduler;
static void (*body)();
static long long* words;

static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
static long long __double_as_longlong(double x) { long long bits; memcpy(&bits, &x, 8); return bits; }

__attribute__((noinline)) static void __syncthreads() {
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static double __shfl_xor_sync(unsigned, double x, int gap) {
    int turn = threads[threadIdx.x].shuffles++ % 2;
    threads[threadIdx.x].offered[turn] = x;
    __syncthreads();
    return gap < 32 ? threads[threadIdx.x ^ gap].offered[turn] : x;  // A shuffle stays within a warp.
}

static void thread_main() {
    body();
    threads[threadIdx.x].done = true;
    _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void take_turn(Thread& thread, bool first) {
    static ucontext_t context;
    if (_setjmp(scheduler)) return;
    if (!first) _longjmp(thread.place, 1);
    thread.done = false, thread.shuffles = 0;
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack, context.uc_stack.ss_size = sizeof thread.stack;
    makecontext(&context, thread_main, 0);
    setcontext(&context);
}

// Gives 0, or else 1 for the wrong number of arguments and 2 if only some threads reach a barrier.
template <typename... Words> static int run(void (*kernel)(Words...), int grid, int block, long long* given, int count) {
    if (count != sizeof...(Words)) return 1;
    static void (*chosen)(Words...);
    struct Call { Call(Words... arguments) { chosen(arguments...); } };  // Braces evaluate arguments in order.
    chosen = kernel, words = given, gridDim.x = grid, blockDim.x = block;
    body = [] { long long* next = words; Call{Words(*next++)...}; };
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        for (int round = 0, done = 0; done < block; round++) {
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
                take_turn(threads[threadIdx.x], round == 0);
                done += threads[threadIdx.x].done;
            }
            if (done && done < block) return 2;
        }
    return 0;
}

#define LAUNCHER \
    extern "C" int launch(int grid, int block, long long* given, int count) { return run(kernel, grid, block, given, count); }
