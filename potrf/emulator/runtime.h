// The emulator's library: interface.h on the running block, and the entry that Python calls.
#pragma once

#include "faults.h"
#include "scheduler.h"

#include <mutex>
#include <utility>

namespace emulator {

Index threadIdx, blockIdx, blockDim, gridDim;

char* shared() { return block().shared(); }
int& votes() { return block().votes; }

void meet_warp() { block().arrive(block().warp().barrier, 32, true); }

void meet_block() { block().meet_all(); }

void meet_at_barrier(int name, int threads, bool waits) {
  block().arrive(block().barrier(name), threads, waits);
}

void arrive_at_latch(const void* latch, int threads) {
  block().latch(latch).word = threads;
  block().arrive(block().latch(latch), threads, false);
}

void await_latch(const void* latch, int parity) { block().await(block().latch(latch), parity); }

const Offer* exchange(const void* offer, size_t bytes) {
  Offer* const offers = block().warp().offers[block().thread().turn ^= 1];
  memcpy(offers[threadIdx.x % 32], offer, bytes);
  block().meet(block().warp().barrier, 32, true);
  return offers;
}

// A copy writes at some time between its start and its landing.
void start_copy(void* to, const void* from, int bytes) {
  watch(to, bytes, true, __builtin_return_address(0));
  block().thread().copies.started.push_back({to, from, bytes, __builtin_return_address(0)});
}

void attach_copies(const void* latch) {
  for (const Copy& copy : std::exchange(block().thread().copies.started, {}))
    block().latch(latch).attach(copy.to, copy.from, copy.bytes);
}

void start_bulk_copy(void* to, const void* from, int bytes, const void* latch) {
  watch(to, bytes, true, __builtin_return_address(0));
  block().latch(latch).attach(to, from, bytes);
}

void commit_copies() { block().thread().copies.commit(); }
void await_copies(size_t pending_groups) { block().thread().copies.finish(pending_groups); }

void trade_registers(int count) { block().trade_registers(count); }

uint32_t update(uint32_t* word, uint32_t operand, uint32_t (*operation)(uint32_t, uint32_t)) {
  const uint32_t before = *word;
  *word = operation(before, operand);
  publish(2);
  return before;
}

void warp_product(float (&c)[4], const uint32_t* a, const uint32_t* b, Format format,
                  int sum_bits) {
  format == kFp16 ? multiply_in_warp<kFp16>(c, a, b, sum_bits)
                  : multiply_in_warp<kTf32>(c, a, b, sum_bits);
}

void warp_product(double (&c)[4], const double (&operands)[6]) {
  const auto* of = reinterpret_cast<const double (*)[8]>(exchange(operands, sizeof operands));
  const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < 8; ++k)
      c[i] = std::fma(of[4 * g + k % 4][k / 4 * 2 + i / 2],
                      of[4 * (2 * q + i % 2) + k % 4][4 + k / 4], c[i]);
}

void start_fp16_product(float* sums, Descriptor a, Descriptor b) {
  Product product{sums, kFp16, 25, a, b, __builtin_return_address(0)};
  product.read();
  block().thread().products.started.push_back(product);
}

void start_tf32_product(float* sums, const uint32_t* a, Descriptor b, int sum_bits) {
  Product product{sums, kTf32, sum_bits, {}, b, __builtin_return_address(0)};
  const Offer* quad = exchange(a, 16) + threadIdx.x % 32 / 4 * 4;
  for (int r = 0; r < 2; ++r)
    for (int k = 0; k < 8; ++k) memcpy(&product.rows[r][k], quad[k % 4] + 4 * (k / 4 * 2 + r), 4);
  product.read();
  block().thread().products.started.push_back(product);
}

void commit_products() { block().thread().products.commit(); }
void await_products(size_t pending_groups) { block().thread().products.finish(pending_groups); }

}  // namespace emulator

// Returns an Outcome. Races are looked for if there is a function to report them to.
extern "C" __attribute__((visibility("default"))) int launch(
    void (*kernel)(const void*), const void* params, int blocks, int threads, int shared_bytes,
    int max_resident, int seed, const char* fault, emulator::RaceReport on_race) {
  using namespace emulator;
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> guard(one_at_a_time);
  Block::kernel = [=] { kernel(params); };
  gridDim.x = blocks, blockDim.x = threads;
  planted_fault = fault;
  std::seed_seq seeds{seed};
  draws.seed(seeds);
  return run_grid(shared_bytes, max_resident, seed, on_race);
}
