// What the host tells a kernel, and the few helpers that every kernel shares.
#pragma once

#include "arch/ptx.cuh"

// The precision ladder. A matrix starts on the job's bottom rung and climbs while it faults.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard doubts the result
  kHighest,    // FP32 accuracy; faults on a pivot that is not positive
  kShifted,    // as kAccurate, with the diagonal times 1 + 4 n eps
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// Row-major batch x n x n matrices. Only the lower triangles of the input are used.
struct Operands {
  const float* input;
  float* output;
};

// Mirrored field for field in solver/binding.py.
struct Job {
  Operands operands;
  const Operands* replayed;  // if set, device memory that overrides `operands`
  int* info;                 // if set, takes each matrix's fault (small and solo kernels)
  int64_t batch;
  int n;
  int base_attempt, first_attempt, last_attempt;  // a launch may run only part of the ladder
  int guards_residual;  // whether kFast also keeps the rules of residual.cuh
  int solo_warps;       // if set, the solo kernel runs, with this many warps

  // The rest is for the tile kernel; workspace.cuh has the layouts.
  int first_column, end_column;  // the panel, in tiles
  int group;                     // matrices whose tasks are drawn together
  int polls_data;                // whether tasks take mail while it is being written
  int paired;    // whether two blocks share a multiprocessor; for the fast rung alone
  int prefetch;  // whether blocks ask L2 for the tiles of tasks yet to be drawn
  int blocks;
  int64_t control_words;
  uint32_t* control;       // all zero before a call's first launch
  uint32_t* next_control;  // if set, zeroed for the next call
  char* history;
  char* fp8_history;  // if set, an FP8 copy for the panel updates
  uint4* mail;
  const float* update;  // if set, the product of all columns left of the panel
};

constexpr uint32_t kAllLanes = 0xffffffffu;
constexpr float kMaxFloat = 0x1.fffffep127f;

DEVICE float not_a_number() { return __uint_as_float(0x7fffffffu); }

// The part of itself that a rung adds to each diagonal entry.
DEVICE float diagonal_shift(int attempt, int n) {
  return attempt == kShifted ? n * 0x1p-21f : 0.0f;
}

// Whether every row starts on a 16-byte boundary.
DEVICE bool rows_are_aligned(Operands operands, int n) {
  return (uintptr_t(operands.input) | uintptr_t(operands.output) | uintptr_t(n) * 4) % 16 == 0;
}

// One Newton step takes an estimate of 1 / sqrt(x) to within a rounding error.
DEVICE float refine_rsqrt(float x, float estimate) {
  return fmaf(fmaf(-(x * estimate), estimate, 1.0f), 0.5f * estimate, estimate);
}

DEVICE void unpack(float* four, float4 v) {
  four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w;
}

DEVICE void read_four(float* four, const float* aligned) {
  unpack(four, *reinterpret_cast<const float4*>(aligned));
}

DEVICE void write_four(float* aligned, float4 v) { *reinterpret_cast<float4*>(aligned) = v; }
