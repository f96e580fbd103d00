"""A square-root Kalman filter on 1,000 random walks at once. It never forms a covariance."""

import torch

import potrf

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
tracks, n, drift, noise = 1000, 4, 0.01, 0.1
state, mean = torch.randn(tracks, n, 1), torch.zeros(tracks, n, 1)
L = torch.eye(n).expand(tracks, n, n)  # the covariance is L Lᵀ

for _ in range(100):
    state += drift * torch.randn_like(state)
    L, _ = potrf.cholesky_update(L, drift * torch.eye(n))

    # Each track gives one number: a random combination of its state.
    h = torch.randn(tracks, 1, n)
    reading = h @ state + noise * torch.randn(tracks, 1, 1)
    hL = h @ L
    spread = (hL @ hL.mT + noise**2).sqrt()
    v = L @ hL.mT / spread
    mean += v * (reading - h @ mean) / spread
    L, info = potrf.cholesky_update(L, v, downdate=True)
    assert not info.any()

print(f"Error of the estimates: {(mean - state).abs().mean():.3f}")
