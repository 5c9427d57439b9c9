"""Distil the coarse tower: `python -m bagrank.tools.shipped.coarse FOLDER:COUNT... --work FOLDER`.

SigLIP 2's image tower learns to give, from a small picture, the vectors that it gives for the full-size one. Only a
position table and a low-rank update to each matrix are learned, and no picture can be recovered from them.
Needs the extra `torch`. Measure its ranges and fit the combiner again afterwards.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from PIL import ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim.lr_scheduler import LambdaLR

from ...features.encoders import Encoders
from ...features.recipes import BASE, COARSE, to_patches
from ...features.regions import REGIONS
from ...features.torch_tower import TorchTower
from ...service.scoring.background import background
from .arrays import save_halves
from .views import MIRRORED, View, taught_views

RANK = 16
BATCH = 8
RATE = 1e-3
WARM_UP_STEPS = 10
HELD_OUT, MEASURED = 96, 96
"""The views that are only scored, and those that give each matrix's statistics."""
REPORTS = 8


class LowRank(nn.Module):
    """A fixed layer plus an update that reads whitened inputs. A few huge channels would else take all the learning."""

    def __init__(self, fixed: nn.Linear, inputs: Tensor, outputs: Tensor) -> None:
        super().__init__()
        self.fixed = fixed
        self.mean = nn.Buffer(inputs.mean(dim=0))
        centred, identity = inputs - self.mean, torch.eye(inputs.shape[1], device=inputs.device)
        covariance = centred.T @ centred / len(inputs)
        covariance += identity * (2 * covariance.diagonal().median() + 1e-8)
        whitening = torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), identity, upper=False)
        self.whitening = nn.Buffer(whitening / (centred[::8] @ whitening.T).square().mean().sqrt())
        self.spread = float(outputs.std(dim=0).median())
        self.right = nn.Parameter(torch.randn(RANK, inputs.shape[1]) / inputs.shape[1] ** 0.5)
        self.left = nn.Parameter(torch.zeros(outputs.shape[1], RANK))
        self.bias = nn.Parameter(torch.zeros(outputs.shape[1]))

    def factors(self) -> dict[str, Tensor]:
        """As `Tower.updated` takes them."""
        left, right = self.spread * self.left, self.right @ self.whitening
        return {"left": left, "right": right, "bias": self.spread * self.bias - left @ (right @ self.mean)}

    def set_factors(self, left: Tensor, right: Tensor, bias: Tensor) -> None:
        """The inverse of `factors`."""
        self.left.data = left / self.spread
        self.right.data = torch.linalg.solve_triangular(self.whitening, right, upper=False, left=False).contiguous()
        self.bias.data = (bias + left @ (right @ self.mean)) / self.spread

    def forward(self, inputs: Tensor) -> Tensor:
        """In the type of the fixed layer. The factors and the residual stream keep full precision."""
        weight = self.fixed.weight
        left, right, bias, rows = (one.to(weight.dtype) for one in (*self.factors().values(), inputs.flatten(0, 1)))
        fixed = nn.functional.linear(rows, weight, self.fixed.bias + bias)
        return fixed.addmm_(rows @ right.T, left.T).unflatten(0, inputs.shape[:2])


class Student:
    def __init__(self, sample: Sequence[View], model_dir: str | None, device: str, dtype: torch.dtype) -> None:
        tower = BASE.tower(model_dir)
        self.device = device
        self.tower = TorchTower(tower, COARSE.positions(tower), torch.tensor(COARSE.masks)).to(device)
        self.updates: dict[str, LowRank] = {}
        self._add_updates(sample)
        for update in self.updates.values():
            update.fixed.to(dtype)
        phrases = torch.tensor(background().phrases - background().mean_phrase, device=device)
        spread = phrases.T @ phrases
        self._metric = torch.eye(len(spread), device=device) + spread * len(spread) / spread.trace()
        self._region_weights = torch.tensor([1] + [1 / (len(REGIONS) - 1)] * (len(REGIONS) - 1), device=device) / 2

    def errors(self, views: Sequence[View]) -> tuple[Tensor, Tensor]:
        """The loss, and the whole picture's cosine. Half of the loss is the error in the logits of the text bank."""
        with sdpa_kernel(SDPBackend.MATH):  # on a CPU, the fused kernel's gradient in bf16 takes half of a step
            found = nn.functional.normalize(self.tower(self._patches(views)).float(), dim=-1)
        wanted = torch.tensor(np.array([view.target for view in views], np.float32), device=self.device)
        error = found - wanted
        loss = (((error @ self._metric) * error).sum(dim=-1) @ self._region_weights).mean()
        return loss, (found * wanted)[:, 0].sum(dim=-1).mean()

    def optimisers(self) -> list[torch.optim.Optimizer]:
        """Muon for the factors, where it learns more from few steps than Adam."""
        updates = self.updates.values()
        factors = [
            {"params": [update.left for update in updates]},
            {"params": [update.right for update in updates], "lr": RATE / 4},
        ]
        others = [
            {"params": [update.bias for update in updates]},
            {"params": [self.tower.positions.requires_grad_()], "lr": 2 * RATE},
        ]
        return [
            torch.optim.Muon(factors, RATE, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
            torch.optim.Adam(others, RATE / 2, betas=(0.9, 0.98)),
        ]

    def load(self, file: Path) -> None:
        arrays = {name: array.float() for name, array in load_file(file, self.device).items()}
        self.tower.positions.data = arrays["positions"].flatten(0, 1)
        for name, update in self.updates.items():
            update.set_factors(**{part: arrays[f"{name.replace('_', '.')}.{part}"] for part in update.factors()})

    def save(self, file: Path) -> None:
        arrays = {
            f"{name.replace('_', '.')}.{part}": values
            for name, update in self.updates.items()
            for part, values in update.factors().items()
        } | {"positions": self.tower.positions.unflatten(0, (COARSE.side // COARSE.patch, -1))}
        save_halves({name: values.detach().cpu().numpy() for name, values in arrays.items()}, file)

    def _patches(self, views: Sequence[View]) -> Tensor:
        pixels = np.stack([COARSE.pixels(view.picture) for view in views])
        return torch.tensor(to_patches(pixels, COARSE.patch), device=self.device)

    def _add_updates(self, sample: Sequence[View]) -> None:
        names = {layer: name for name, layer in self.tower.layers.items()}

        def measure(layer: nn.Linear, inputs: tuple[Tensor], outputs: Tensor) -> None:
            if names[layer] not in self.updates:
                self.updates[names[layer]] = LowRank(layer, inputs[0].flatten(0, 1), outputs.flatten(0, 1))

        hooks = [layer.register_forward_hook(measure) for layer in names]
        with torch.no_grad():
            self.tower(self._patches(sample))
        for hook in hooks:
            hook.remove()
        self.tower.layers.update({name: update.to(self.device) for name, update in self.updates.items()})


def train(student: Student, views: Sequence[View], held_out: Sequence[View], steps: int, file: Path) -> None:
    """The rate falls to zero over the steps. `file` is written at each report."""
    optimisers = student.optimisers()
    schedules = [LambdaLR(one, lambda at: min((at + 1) / WARM_UP_STEPS, 1 - at / steps)) for one in optimisers]
    for step, batch in zip(range(1, steps + 1), _batches(views), strict=False):
        student.errors(batch)[0].backward()
        nn.utils.clip_grad_norm_(student.tower.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        if (steps - step) % -(-steps // REPORTS) == 0:
            with torch.no_grad():
                loss, cosine = student.errors(held_out)
                student.save(file)
            print(f"Step {step} of {steps}, on held-out views: loss {loss:.3f}, cosine {cosine:.3f}", flush=True)


def _batches(views: Sequence[View]) -> Iterator[list[View]]:
    """Without end. Every second pass is over the mirror images, whose vectors are nearly the same."""
    random = np.random.default_rng(0)
    mirrored = [View(ImageOps.mirror(view.picture), view.target[MIRRORED]) for view in views]
    while True:
        for source in (views, mirrored):
            for places in np.array_split(random.permutation(len(source)), max(1, len(source) // BATCH)):
                yield [source[place] for place in places]


def make(
    sources: Annotated[list[str], typer.Argument(metavar="FOLDER:COUNT", help="Pictures, and how many to take.")],
    work: Annotated[Path, typer.Option(help="Where the full-size vectors are kept between runs.")],
    steps: Annotated[int, typer.Option(min=1)] = 1400,
    bf16: Annotated[bool, typer.Option(help="For processors that have it, and GPUs.")] = False,
    resume: Annotated[bool, typer.Option(help="Start from the update that ships.")] = False,
) -> None:
    encoders = Encoders()
    counted = [(Path(folder), int(count)) for folder, _, count in (source.rpartition(":") for source in sources)]
    views = taught_views(counted, encoders, work)
    held_out, views = views[:HELD_OUT], views[HELD_OUT:]
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    settings = encoders.settings
    dtype = torch.bfloat16 if bf16 else torch.float32
    student = Student(views[:MEASURED], settings.model_dir, settings.device, dtype)
    if resume:
        student.load(COARSE.update_file)
    train(student, views, held_out, steps, COARSE.update_file)


if __name__ == "__main__":
    typer.run(make)
