"""Trains a GPyTorch model under potrf.patch(). The model itself knows nothing of potrf."""

import gpytorch
import torch

import potrf

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
x = torch.rand(300)
y = torch.sin(8 * x) + 0.1 * torch.randn(300)


class Model(gpytorch.models.ExactGP):
    def __init__(self) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, points: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(0 * points[:, 0], self.kernel(points))


model = Model()
mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.2)

# Left to itself, GPyTorch stops factoring at n = 800.
with potrf.patch() as patch, gpytorch.settings.max_cholesky_size(len(x)):
    for _ in range(40):
        optimizer.zero_grad()
        (-mll(model(x), y)).backward()
        optimizer.step()
    grid = torch.linspace(0, 1, 100)
    mean = model.eval()(grid).mean

print(patch.report())
print(f"Error of the prediction: {(mean - torch.sin(8 * grid)).abs().mean():.3f}")
