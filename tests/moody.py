"""A user's context layer whose path depends on the worker and on the step."""

from torch import nn

from scenelab.pipeline.train.distributed import rank


class Moody(nn.Module):
    def __init__(self, channels, outputs):
        super().__init__()
        self.always = nn.Conv2d(channels, outputs, 1)
        self.sometimes = nn.BatchNorm2d(outputs)
        self.calls = 0

    def forward(self, features):
        self.calls += 1
        scores = self.always(features)
        return self.sometimes(scores) if self.calls % (2 + rank()) else scores
