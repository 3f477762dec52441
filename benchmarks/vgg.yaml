# The paper's two VGG rows within a CPU's reach: VGG stays frozen, and its output is stored.
set: {train.freeze: encoder, train.frozen_features: stored, data.val_split: null, loss.pixel_step: 8}
seeds: [0, 1, 2]
variants:
  enn: {recipe: vgg-enn}
  dag8: {recipe: vgg-dag8}
  no-weights: {recipe: vgg-dag8, loss.weighting: none}
