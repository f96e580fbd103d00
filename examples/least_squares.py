"""Solves 2,000 ridge regressions at once, by their normal equations."""

import torch

import potrf

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
X, truth = torch.randn(2000, 100, 16), torch.randn(2000, 16, 1)
y = X @ truth + 0.1 * torch.randn(2000, 100, 1)

weights = potrf.spd_solve(X.mT @ X + 0.01 * torch.eye(16), X.mT @ y)
print(f"Error of the weights: {(weights - truth).abs().mean():.3f}")
