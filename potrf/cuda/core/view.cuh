// Views: matrices in global memory with any strides, read and written a register tile at a time.
//
// A view may hold only a band of diagonals, such as a triangle. Entries outside its band or its
// edges are never touched, and are read as zeros.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

constexpr int kUnbounded = 0x7fffffff;

// The entries (r, c) with lowest <= c - r <= highest.
struct Band {
  int lowest, highest;

  DEVICE static Band whole() { return {-kUnbounded, kUnbounded}; }

  // Whether it has any entry of the square of this side at (top, left).
  DEVICE bool meets(int top, int left, int side) const {
    return left - top + side > lowest && left - top - side < highest;
  }
};

// The columns [begin, end).
struct Span {
  int begin, end;

  DEVICE bool holds(int first, int count = 1) const {
    return begin <= first && first + count <= end;
  }
  DEVICE Span from(int origin) const { return {begin - origin, end - origin}; }
};

struct alignas(2 * sizeof(Real)) Pair {
  Real x, y;
};

struct View {
  Real* data;
  int64_t down, across;  // the strides, in entries
  int rows, columns;
  Band band;

  DEVICE Real& at(int r, int c) const { return data[r * down + c * across]; }

  DEVICE Span span(int r) const {
    const int end = r + min(band.highest, columns - 1 - r) + 1;
    return {r + max(band.lowest, -r), r < rows ? end : 0};
  }

  DEVICE View within(Band other) const { return {data, down, across, rows, columns, other}; }

  DEVICE View transposed() const {
    return {data, across, down, columns, rows, {-band.highest, -band.lowest}};
  }

  // With its rows and its columns in the opposite order, which makes an upper triangle a lower one.
  // It must be square, or have no band.
  DEVICE View reversed() const {
    return {&at(rows - 1, columns - 1),   -down, -across, rows, columns,
            {-band.highest, -band.lowest}};
  }

  // Whether a patch is two runs of whole chunks, or four pairs.
  DEVICE bool has_aligned_rows() const {
    return across == 1 && (uintptr_t(data) | down * sizeof(Real)) % 16 == 0;
  }
  DEVICE bool has_aligned_columns() const {
    return down == 1 && (uintptr_t(data) | across * sizeof(Real)) % sizeof(Pair) == 0;
  }
};

// One side of a product: a tile's rows of a view, from row `top` on.
struct Operand {
  View view;
  int top;
};

// Of a matrix of order n, whose rows or columns are stored `pitch` apart.
DEVICE View lower_triangle(const Real* matrix, int n, int64_t pitch, bool by_columns) {
  const int64_t down = by_columns ? 1 : pitch, across = by_columns ? pitch : 1;
  return {const_cast<Real*>(matrix), down, across, n, n, {-kUnbounded, 0}};
}

// Register tiles side by side, whose loads may be in flight. Nothing waits until one is read.
template <int kCount>
struct Fetched {
  Real raw[kCount][8];
  bool by_columns;

  DEVICE RegTile operator[](int b) const {
    RegTile tile;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = by_columns ? raw[b][e % 4 * 2 + e / 4] : raw[b][e];
    return tile;
  }
};

// The same, for a run so long that an edge should slow only the register tiles that it crosses.
template <int kCount>
struct FetchedRun {
  Fetched<1> tiles[kCount];

  DEVICE RegTile operator[](int b) const { return tiles[b][0]; }

  DEVICE void arrange(RegTile (&warp_tile)[kCount]) const {
#pragma unroll
    for (int b = 0; b < kCount; ++b) warp_tile[b] = tiles[b][0];
  }
};

// A warp's 16 rows of a view. Its methods name a register tile by its first column, counted from
// `left`.
struct WarpTileView {
  Real* patch;
  int64_t down, across;
  Span own[2];  // the lane's rows, counted from its patch
  Span whole;   // where all 16 rows are there, and aligned
  bool by_columns;

  DEVICE WarpTileView(const View& view, int top, int left, Lane lane)
      : down(view.down), across(view.across), by_columns(view.has_aligned_columns()) {
    const int r = top + lane.row(), c = left + lane.column(), last = top + kRegTile - 1;
    patch = &view.at(r, c);
    own[0] = view.span(r).from(c), own[1] = view.span(r + 1).from(c);
    const bool has_any = last < view.rows && (by_columns || view.has_aligned_rows());
    whole = Span{view.span(last).begin, has_any ? view.span(top).end : 0}.from(left);
  }

  // Calls visit(b, i, place) for column i of the lane's patch in each of kCount register tiles,
  // with the place of its upper entry.
  template <int kCount = 1, class Visit>
  DEVICE void for_columns(int column, Visit visit) const {
    Real* place = patch + column * across;
#pragma unroll
    for (int e = 0; e < 4 * kCount; ++e) {
      visit(e / 4, e % 4, place);
      place += e % 4 < 3 ? across : across * (kRegTile - 3);
    }
  }

  template <int kCount>
  DEVICE Fetched<kCount> fetch(int column) const {
    const bool is_whole = whole.holds(column, kCount * kRegTile);
    Fetched<kCount> fetched{{}, is_whole && by_columns};
    auto& raw = fetched.raw;
    if (!is_whole) {
      for_columns<kCount>(column, [&](int b, int i, const Real* from) {
        if (own[0].holds(column + b * kRegTile + i)) raw[b][i] = from[0];
        if (own[1].holds(column + b * kRegTile + i)) raw[b][4 + i] = from[down];
      });
    } else if (by_columns) {
      for_columns<kCount>(column, [&](int b, int i, const Real* from) {
        const Pair pair = *reinterpret_cast<const Pair*>(from);
        raw[b][2 * i] = pair.x, raw[b][2 * i + 1] = pair.y;
      });
    } else {
#pragma unroll
      for (int e = 0; e < 2 * kCount; ++e)
        read_four(raw[e / 2] + e % 2 * 4, patch + e % 2 * down + column + e / 2 * kRegTile);
    }
    return fetched;
  }

  template <int kCount>
  DEVICE FetchedRun<kCount> fetch_run() const {
    FetchedRun<kCount> run;
#pragma unroll
    for (int b = 0; b < kCount; ++b) run.tiles[b] = fetch<1>(b * kRegTile);
    return run;
  }

  DEVICE void store(const RegTile& tile, int column) const {
    const Real *x = tile.at[0], *y = tile.at[1];
    if (!whole.holds(column, kRegTile)) {
      for_columns(column, [&](int, int i, Real* to) {
        if (own[0].holds(column + i)) to[0] = x[i];
        if (own[1].holds(column + i)) to[down] = y[i];
      });
    } else if (by_columns) {
      for_columns(column,
                  [&](int, int i, Real* to) { *reinterpret_cast<Pair*>(to) = {x[i], y[i]}; });
    } else {
      write_four(patch + column, {x[0], x[1], x[2], x[3]});
      write_four(patch + down + column, {y[0], y[1], y[2], y[3]});
    }
  }

  template <int kCount>
  DEVICE void store_run(const RegTile (&run)[kCount]) const {
#pragma unroll
    for (int b = 0; b < kCount; ++b) store(run[b], b * kRegTile);
  }
};

}  // namespace potrf
