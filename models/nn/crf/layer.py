"""The CRF as a layer: projected gradient descent on its energy, unrolled as an RNN."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.nn.config import PotentialsConfig
from scenelab.models.nn.crf.energy import BilateralTerm, Energy, SpatialTerm, cell_means
from scenelab.models.nn.crf.functions import Positive
from scenelab.models.nn.crf.potentials import FORMS
from scenelab.models.nn.crf.simplex import project_simplex

LEAK = 0.5
CONTACT_MOMENTUM = 0.02
BLOTCH = 16  # pixels


class Crf(nn.Module):
    """Refines any network's class scores. A new one changes nothing, so it fits on a trained network.

    `form` is `discrete`, `continuous` or `gaussian`.
    """

    contacts: Tensor
    """How often two classes were neighbours, in any direction, in the last training steps' results.

    Inference does not use it. It tells the diagnosis which kernels had anything to learn from.
    """

    def __init__(self, classes: int, form: str = "discrete", config: PotentialsConfig | None = None) -> None:
        super().__init__()
        if form not in FORMS:
            raise ValueError(f"form must be one of {', '.join(FORMS)}, not {form!r}")
        self.classes = classes
        self.config = config or PotentialsConfig()
        self.potentials = FORMS[form](classes, self.config)
        self.unary_weight = Positive(1.0)  # w
        self.step_size = Positive(0.1)  # γ
        self.fine = self.potentials.finer(self.config.fine_window) if self.config.cell > 1 else None
        self.register_buffer("contacts", torch.zeros(classes, classes))

    def forward(self, logits: Tensor, image: Tensor, resolution: float = 1.0) -> Tensor:
        """Returns log-probabilities [B, classes, H, W], from logits of that shape and RGB [B, 3, H, W] in
        0–255.

        `resolution` is how many times larger than in training the scene appears.
        """
        with torch.autocast(logits.device.type, enabled=False):
            self._check(logits, image, resolution)
            logits = logits.to(self.potentials.potts.dtype).contiguous()
            without_noise = logits
            if self.training and self.config.noise:
                blotches = torch.randn_like(logits[:, :, ::BLOTCH, ::BLOTCH])
                logits = logits + _enlarged(self.config.noise * blotches, BLOTCH, logits)
            # The descent ends near the simplex's corners, where a wrong pixel's loss is infinite. So the
            # result is each pixel's Gibbs distribution, given the labels at which its neighbours ended.
            result = self._gibbs_scores(logits, image, resolution).log_softmax(1)
        if self.training:
            # The noise's blotches would count as neighbours.
            self._count_contacts((without_noise if self.config.noise else result).detach())
        return result

    def _gibbs_scores(self, logits: Tensor, image: Tensor, resolution: float) -> Tensor:
        """Returns −∇E after the descent. If that ran on cells, links between pixels then refine it."""
        if self.fine is None:
            energy, q = self._descent(logits, image, resolution)
            return -energy.gradient(q)
        cell = self.config.cell
        image = image.to(logits.dtype)
        means, colours = (cell_means(maps, cell, "replicate") for maps in (logits, image))
        energy, q = self._descent(means, colours, resolution)
        far = _enlarged(energy.gradient(q) - energy.unary, cell, logits)
        near = BilateralTerm.sample(self.fine, self.config.of_pixels(), image, resolution).normalised()
        return (
            self.fine.unary_weight() * logits
            - self.fine.cell_weight() * far
            - near((logits - far).softmax(1))
        )

    def _descent(self, logits: Tensor, image: Tensor, resolution: float) -> tuple[Energy, Tensor]:
        """The unrolled RNN: minimises the energy from the network's probabilities, and returns both."""
        energy = self.energy(logits, image, resolution)
        q = logits.softmax(1)
        for _ in range(self.config.steps):
            q = descend(energy, q, self.step_size())
        return energy, q

    def _count_contacts(self, scores: Tensor) -> None:
        stride = self.config.spacing()
        labels = scores[:, :, ::stride, ::stride].max(1).indices
        ends = (labels[:, 1:], labels[:, :-1]), (labels[:, :, 1:], labels[:, :, :-1])
        pairs = torch.cat([(one * self.classes + other).flatten() for one, other in ends])
        counts = scores.new_zeros(self.classes**2).index_add_(0, pairs, scores.new_ones(len(pairs)))
        shares = counts.view_as(self.contacts) / max(len(pairs), 1)
        self.contacts.lerp_(shares + shares.T, CONTACT_MOMENTUM)

    def energy(self, logits: Tensor, image: Tensor, resolution: float = 1.0) -> Energy:
        """Builds E on what the descent works on: the pixels, or the means of their cells."""
        self._check(logits, image, resolution)
        bilateral = BilateralTerm.sample(self.potentials, self.config, image, resolution)
        return Energy(
            -self.unary_weight() * logits.log_softmax(1),
            [
                SpatialTerm.sample(self.potentials, self.config, resolution),
                bilateral if self.fine is None else bilateral.normalised(),
            ],
        )

    def _check(self, logits: Tensor, image: Tensor, resolution: float) -> None:
        if logits.ndim != 4 or logits.shape[1] != self.classes:
            raise ValueError(f"logits must be [B, {self.classes}, H, W], not {list(logits.shape)}")
        if list(image.shape) != (expected := [len(logits), 3, *logits.shape[2:]]):
            raise ValueError(f"image must be {expected} for these logits, not {list(image.shape)}")
        if not resolution > 0:
            raise ValueError(f"resolution must be above 0, not {resolution}")


def descend(energy: Energy, q: Tensor, step_size: Tensor | float) -> Tensor:
    """One step of the RNN: q ← project(q − γ∇E)."""
    return project_simplex(q - step_size * energy.gradient(q), 1, LEAK)


def _enlarged(cells: Tensor, side: int, like: Tensor) -> Tensor:
    return F.interpolate(cells, scale_factor=side, mode="bilinear")[:, :, : like.shape[2], : like.shape[3]]
