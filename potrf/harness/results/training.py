"""The outcome of the organizers' validation at one shape."""

import dataclasses

RESIDUAL_LIMIT = 5e-4
REGRET_LIMIT = 0.05


@dataclasses.dataclass(frozen=True)
class Training:
    residuals: list[float]  # the batch's worst, at each step
    regret: float  # the part of torch's improvement in the loss that the entry gives up
    seconds: tuple[float, float] | None  # the entry's call and torch's, where there is a GPU

    def shortfalls(self) -> list[str]:
        found = [
            f"step {step}'s residual is {self.residuals[step - 1]:.2e}, over {RESIDUAL_LIMIT:g}"
            for step in (1, len(self.residuals))
            if not self.residuals[step - 1] <= RESIDUAL_LIMIT
        ]
        if not self.regret <= REGRET_LIMIT:
            found.append(
                f"it gives up {self.regret:.1%} of torch's improvement, over {REGRET_LIMIT:.0%}"
            )
        if self.seconds and self.seconds[0] > self.seconds[1]:
            found.append(
                f"a call takes {self.seconds[0] / self.seconds[1]:.2f} times as long as torch's"
            )
        return found
