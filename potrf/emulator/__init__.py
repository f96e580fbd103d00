"""The kernels on a CPU: twins of cuda/arch, and a scheduler of blocks and threads."""

from pathlib import Path

from potrf.cuda import read_sources

TWINS = read_sources(Path(__file__).parent)
FLAGS = "-std=c++17 -O2 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-gnu-unique"
# g++ reports each access to the hooks in races.h, which stand in for its sanitizer's library.
RACE_FLAGS = (
    "-DPOTRF_WATCH_RACES -g -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 "
    "-fno-threadsafe-statics -nodefaultlibs -Wl,--no-as-needed -lstdc++ -lm -lc -lgcc_s"
)
OUTCOMES = {
    1: "deadlock: every thread that is left waits, and nothing that they wait for changes",
    2: "a block wrote past the end of its shared memory",
}


def entry_point(kernel: str, params: str) -> str:
    return f"EMULATE({params}, {kernel})\n"
