// A plan's steps as one CUDA graph: a single chain, so that nothing runs side by side.
//
// The chain's kernels find each call's input and output in device memory. One small kernel before
// the replay writes them there and zeroes the control words.
#pragma once

#include "launch.cuh"

struct Graph {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t last = nullptr;
  cudaGraphExec_t executable = nullptr;

  const cudaGraphNode_t* before() const { return last ? &last : nullptr; }
};

__global__ void begin_replay_kernel(const Job job) {
  if (threadIdx.x == 0) *const_cast<Operands*>(job.replayed) = job.operands;
  for (int64_t i = threadIdx.x; i < job.control_words; i += blockDim.x) job.control[i] = 0;
}

EXPORT int potrf_chain_create(Graph** chain) {
  *chain = new Graph;
  return cudaGraphCreate(&(*chain)->graph, 0);
}

EXPORT int potrf_chain_add_job(Graph* chain, Job* job) {
  const Launch launch = choose_launch(*job);
  void* arguments[] = {job};
  cudaKernelNodeParams node{};
  node.func = reinterpret_cast<void*>(launch.kernel);
  node.gridDim = launch.blocks;
  node.blockDim = launch.threads;
  node.sharedMemBytes = launch.shared_bytes;
  node.kernelParams = arguments;
  const Graph old = *chain;
  return cudaGraphAddKernelNode(&chain->last, old.graph, old.before(), old.last != nullptr, &node);
}

EXPORT int potrf_chain_add_graph(Graph* chain, cudaGraph_t child) {
  const Graph old = *chain;
  return cudaGraphAddChildGraphNode(&chain->last, old.graph, old.before(), old.last != nullptr,
                                    child);
}

EXPORT int potrf_chain_finish(Graph* chain) {
  return cudaGraphInstantiateWithFlags(&chain->executable, chain->graph, 0);
}

EXPORT int potrf_chain_replay(Graph* chain, const Job* any_job, const float* input, float* output) {
  Job job = *any_job;
  job.operands = {input, output};
  RETURN_ON_ERROR(start({begin_replay_kernel, 1, 1024, 0}, job, nullptr));
  return cudaGraphLaunch(chain->executable, nullptr);
}

// CUDA lets a replay that is under way finish first.
EXPORT int potrf_chain_destroy(Graph* chain) {
  const Graph old = *chain;
  delete chain;
  if (old.executable) RETURN_ON_ERROR(cudaGraphExecDestroy(old.executable));
  return old.graph ? cudaGraphDestroy(old.graph) : cudaSuccess;
}
