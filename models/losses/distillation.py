"""The loss of Hinton, Vinyals and Dean, *Distilling the Knowledge in a Neural Network*."""

from torch import Tensor

from scenelab.models.inference.soft_labels import decoded, is_taught


def distillation_loss(scores: Tensor, soft: Tensor, temperature: float, pixels: Tensor | float) -> Tensor:
    """T² KL(teacher ‖ student), both at the temperature T, summed and divided by `pixels`.

    For `scores` [B, C, H, W] and `SoftLabels` [B, H, W, 2 × kept]. T² keeps the gradient's size as T changes.
    It has no class weights, which lowered the student's validation score.
    """
    classes, taught = decoded(soft)
    teacher = (taught / temperature).log_softmax(1)
    softened = scores.float() / temperature
    student = softened.gather(1, classes) - softened.logsumexp(1, True)  # log_softmax's gradient is slower
    divergence = (teacher.exp() * (teacher - student)).sum(1)
    return temperature**2 * (divergence * is_taught(soft)).sum() / pixels
