// What a kernel asks of the emulator. runtime.h implements it, in a library that is built once.
//
// So a kernel compiles quickly, with none of the C++ library, and the race detector is told of the
// kernel's own accesses alone.
#pragma once

#include <stdint.h>
#include <string.h>

// A primitive's last parameter; see faults.h.
#define CALLER const char* caller = __builtin_FUNCTION()

#pragma GCC visibility push(default)
namespace emulator {

struct Index {
  unsigned x;
};

extern Index threadIdx, blockIdx, blockDim, gridDim;

bool is_spoiled(const char* primitive, const char* caller);

// ---- Within a block

char* shared();
int& votes();

// Meetings, which order accesses to shared memory. A latch is an mbarrier, known by its address.
void meet_warp();
void meet_block();
void meet_at_barrier(int name, int threads, bool waits);
void arrive_at_latch(const void* latch, int threads);
void await_latch(const void* latch, int parity);

// Waits until the block can spare what the thread lacks.
void trade_registers(int count);

// Every lane offers some bytes, and gets all 32 offers. That orders nothing.
using Offer = char[64];
const Offer* exchange(const void* offer, size_t bytes);

// Copies to shared memory land as late as they may, so that a missing wait shows.
void start_copy(void* to, const void* from, int bytes);
void commit_copies();
void await_copies(size_t pending_groups);
// These land when a thread has waited for the end of a latch's present phase.
void attach_copies(const void* latch);
void start_bulk_copy(void* to, const void* from, int bytes, const void* latch);

// ---- Between blocks

// Call after writing a word that blocks share. It ends the block's turn one time in `odds`.
void publish(int odds);
// Call before reading one. Reading again is of no use until another block has had a turn.
void poll();
// Returns what the word held. Atomic accesses do not race, so the race detector does not see them.
uint32_t update(uint32_t* word, uint32_t operand, uint32_t (*operation)(uint32_t, uint32_t));

// ---- Narrow numbers and the tensor cores; see tensor_cores.h

// The bits of the nearest magnitude in a format with so many fraction bits and this exponent bias.
uint32_t round_magnitude(float x, int fraction_bits, int bias);
uint32_t to_half(float x);
float from_half(uint32_t bits);
float toward_zero(double x);

enum Format { kFp16, kTf32 };

// mma.sync: c += a b, from a lane's four words of a and two of b.
void warp_product(float (&c)[4], const uint32_t* a, const uint32_t* b, Format format, int sum_bits);
// The same in FP64, from a lane's four numbers of a and then two of b.
void warp_product(double (&c)[4], const double (&operands)[6]);

// wgmma, into a lane's 64 sums. At kFp16 it is c -= a b^T, and at kTf32 c += a b^T with a lane's
// four words of a.
struct Descriptor {
  const void* rows;
  int quarter;      // of each swizzled row of 128 bytes
  int group_bytes;  // from 8 rows to the next, if they lie in core matrices instead
};
void start_fp16_product(float* sums, Descriptor a, Descriptor b);
void start_tf32_product(float* sums, const uint32_t* a, Descriptor b, int sum_bits);
void commit_products();
void await_products(size_t pending_groups);

}  // namespace emulator
#pragma GCC visibility pop

// Defines a kernel's library's one function, which the runtime's `launch` runs in every thread.
#define EMULATE(Params, ...)                                                            \
  extern "C" __attribute__((visibility("default"))) void kernel(const Params* params) { \
    __VA_ARGS__(*params);                                                               \
  }
