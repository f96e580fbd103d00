"""Fits a Gaussian process's hyperparameters by its likelihood, then predicts with it."""

import torch
from torch import Tensor

import potrf

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
x = torch.rand(300)
y = torch.sin(8 * x) + 0.1 * torch.randn(300)
logs = torch.zeros(3, requires_grad=True)  # of the kernel's height and rate, and of the noise


def kernel(a: Tensor, b: Tensor) -> Tensor:
    return torch.exp(logs[0] - logs[1].exp() * (a[:, None] - b).square())


def covariance() -> Tensor:
    return kernel(x, x) + logs[2].exp() * torch.eye(len(x))


optimizer = torch.optim.Adam([logs], lr=0.2)
for _ in range(60):
    optimizer.zero_grad()
    (-potrf.gaussian_log_prob(y, covariance())).backward()
    optimizer.step()

grid = torch.linspace(0, 1, 100)
mean = kernel(grid, x) @ potrf.spd_solve(covariance(), y)
print(f"Error of the prediction: {(mean - torch.sin(8 * grid)).abs().mean():.3f}")
