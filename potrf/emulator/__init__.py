"""The kernels on a CPU: emulated versions of cuda/arch, and a scheduler of blocks and threads."""

from pathlib import Path

from potrf.cuda import read_sources

EMULATED_SOURCES = read_sources(Path(__file__).parent)
SHARED = "-std=c++17 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-gnu-unique"
# A fortified longjmp refuses to change stacks.
RUNTIME_FLAGS = f"{SHARED} -O3 -U_FORTIFY_SOURCE -fno-semantic-interposition -Wl,-Bsymbolic"
# Most of the time goes in the runtime, so a kernel is compiled quickly.
KERNEL_FLAGS = f"{SHARED} -O1 -fno-exceptions -nodefaultlibs -Wl,--no-as-needed -lm -lc -lgcc"
# g++ reports each access to the hooks in races.h, which stand in for its sanitizer's library. It
# leaves out the arguments of a call that is not inlined, and a tail call would hide a line.
RACE_FLAGS = (
    "-O2 -fno-optimize-sibling-calls -g1 -fsanitize=thread "
    "--param=tsan-instrument-func-entry-exit=0"
)
OUTCOMES = {
    1: "deadlock: every thread that is left waits, and nothing that they wait for changes",
    2: "a block wrote past the end of its shared memory",
    3: "a block wrote over an mbarrier that it had used",
}


def entry_point(kernel: str, params: str) -> str:
    return f"EMULATE({params}, {kernel})\n"
