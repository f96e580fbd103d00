// What a tile kernel is compiled to do. Even a branch that is never taken costs the chain time.
#pragma once

#ifndef POTRF_POLLS
#define POTRF_POLLS false
#endif
#ifndef POTRF_PAIRED
#define POTRF_PAIRED false
#endif
#ifndef POTRF_PANELS
#define POTRF_PANELS false
#endif

namespace potrf {

constexpr bool kPollsData = POTRF_POLLS;     // tasks take mail while it is being written
constexpr bool kIsPaired = POTRF_PAIRED;     // two blocks share a multiprocessor's registers
constexpr bool kTakesPanels = POTRF_PANELS;  // or else only whole matrices

}  // namespace potrf
