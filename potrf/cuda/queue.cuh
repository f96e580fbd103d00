// Where launches go. The package launches on its caller's CUDA stream. This file is left out of
// submission.py, which defines Queue so that it can name only the default one.
#pragma once

using Queue = cudaStream_t;
