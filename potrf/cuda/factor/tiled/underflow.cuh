// The tile kernel's part in factor/underflow.cuh. Each warp looks at what it has just stored, and
// adds that to its matrix's record. The next attempt judges the whole record.
#pragma once

#include "factor/tiled/task.cuh"

namespace potrf {

// One warp's look at one tile.
template <class Task>
struct UnderflowGuard {
  const Task& task;
  Underflow seen{};

  DEVICE bool is_wanted() const { return guards_underflow(task.params.attempts.margins); }

  DEVICE int row_exponent(int row) const { return exponent_of(task.shared.scales.row[row]); }

  DEVICE void read_exponents(int (&four)[4], int column) const {
    const uint32_t word = task.exponents(task.view)[column / 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) four[i] = word >> 8 * i & 0xff;
  }

  // Whether any weight in the tile may count.
  DEVICE bool is_uneven() const {
    const TileView& view = task.view;
    const int chosen = task.exponents(view)[0] & 0xff, first = 4 * view.lane.index;
    int columns[4];
    read_exponents(columns, first);
    bool is_far = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      is_far |= view.left + first + i < view.n && are_far_apart(columns[i], chosen);
      is_far |= view.top + first + i < view.n && are_far_apart(row_exponent(first + i), chosen);
    }
    return __any_sync(kAllLanes, is_far);
  }

  DEVICE void weigh(const RegTile& x, int strip, int step, bool is_corner = false) {
    const TileView& view = task.view;
    int columns[4];
    read_exponents(columns, step * kRegTile + view.lane.column());
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = strip * kRegTile + view.lane.row() + h;
      if (view.top + row < view.n)
        seen.weigh(x.at[h], row_exponent(row), columns,
                   count_left_of_diagonal(is_corner, h, view.lane));
    }
  }

  // Returns this warp's doubts.
  DEVICE uint32_t report() {
    seen.add_to(task.params.workspace.control.underflows[task.matrix], task.view.lane);
    return seen.matters(task.view.n) || int(seen.fading) > 0 ? kUnderflow : 0;
  }

  DEVICE uint32_t under_diagonal(const Strip& solved) {
    if (!is_wanted() || !is_uneven()) return 0;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) weigh(solved[b], task.view.warp, b);
    return report();
  }

  // For the step that this warp has led, whose other register tiles are still in the slot table.
  DEVICE uint32_t on_diagonal(const RegTile& corner) {
    const TileView& view = task.view;
    const int step = view.warp, top = view.top + step * kRegTile;
    if (!is_wanted() || top >= view.n) return 0;
    const Unscaled a{{view.input, nullptr}, view.n, task.params.attempts.margins.shift};
    const float* scales = task.shared.scales.row + step * kRegTile + view.lane.row();
    const float2 diagonal = a.diagonal_pair(top + view.lane.row());
    const uint32_t unlinked =
        unlinked_rows(corner, diagonal, {scales[0], scales[1]}, top, view.n, view.lane);
    seen.fading = a.fading_of(corner, diagonal, top, view.lane);
    if (is_uneven()) {
      weigh(corner, step, step, true);
#pragma unroll 1
      for (int strip = step + 1; strip < view.live_strips(); ++strip)
        weigh(task.shared.steps.table[strip][step].read_tile(view.lane), strip, step);
    } else if (!unlinked && !seen.fading) {
      return 0;
    }
    if (unlinked) seen.search<kSteps>(a, top, unlinked, view.lane);
    return report();
  }
};

template <class Task>
DEVICE UnderflowGuard<Task> underflow_guard(const Task& task) {
  return {task};
}

}  // namespace potrf
