"""The loss of Hinton, Vinyals and Dean, *Distilling the Knowledge in a Neural Network*."""

from torch import Tensor

from scenelab.models.soft_labels import decoded, is_taught


def distillation_loss(
    scores: Tensor, soft: Tensor, temperature: float, class_weights: Tensor, pixels: Tensor | float
) -> Tensor:
    """T² KL(teacher ‖ student), both at the temperature T, summed and divided by `pixels`.

    For `scores` [B, C, H, W] and `SoftLabels` [B, H, W, 2 × kept]. T² keeps the gradient's size as T changes.
    A pixel has the weight of the teacher's likeliest class, or this term would undo those of Eq. 6.
    """
    classes, taught = decoded(soft)
    teacher = (taught / temperature).log_softmax(1)
    softened = scores.float() / temperature
    student = softened.gather(1, classes) - softened.logsumexp(1, True)  # log_softmax's gradient is slower
    divergence = (teacher.exp() * (teacher - student)).sum(1)
    return temperature**2 * (divergence * class_weights[classes[:, 0]] * is_taught(soft)).sum() / pixels
