# The rows of the paper's Tables 1 to 3, and its footnote 3. On CamVid the paper also trains on `val`.
variants:
  cnn65: {recipe: cnn65}
  cnn65-enn: {recipe: cnn65-enn, from: cnn65}
  cnn65-dag4: {recipe: cnn65-dag4, from: cnn65}
  cnn65-dag8: {recipe: cnn65-dag8, from: cnn65}
  vgg-enn: {recipe: vgg-enn}
  vgg-dag8: {recipe: vgg-dag8}
  disjoint-enn: &disjoint {recipe: cnn65-enn, from: cnn65, train: {freeze: backbone, frozen_features: stored}}
  disjoint-dag4: {<<: *disjoint, recipe: cnn65-dag4}
  disjoint-dag8: {<<: *disjoint, recipe: cnn65-dag8}
  disjoint-unweighted: {<<: *disjoint, loss.weighting: none}
baseline: cnn65-enn

claims:
  DAG(8) beats ENN on CNN-65: [cnn65-dag8, cnn65-enn]
  DAG(8) beats DAG(4): [cnn65-dag8, cnn65-dag4]
  DAG(8) beats ENN on VGG: [vgg-dag8, vgg-enn]
  VGG beats CNN-65: [vgg-dag8, cnn65-dag8]
  Joint training beats disjoint: [cnn65-dag8, disjoint-dag8]
  Class weights lift rare classes: [disjoint-enn, disjoint-unweighted]

budgets:
  cpu:  # docs/paper.md says how it differs from the paper
    "*":
      data.flip: true
      loss.pixel_step: 4
      train: {optimizer: muon, lr: 0.001, schedule: linear, weight_decay: 0.1, batch_size: 2}
    cnn65:
      data: {patches: 12, jitter: 0.3}
      loss.pixel_step: 1
      train: {epochs: auto, effort: 1.5, batch_size: 8, lr: 0.0015}
    disjoint-*: {train.lr: 0.002}
    cnn65-*: {data.jitter: 0.3, train: {epochs: 4, batch_size: 1, backbone_lr_scale: 0.5}}
    cnn65-enn: {from: disjoint-enn}
    cnn65-dag4: {from: disjoint-dag4}
    cnn65-dag8: {from: disjoint-dag8}
    vgg-*:
      model.token_dropout: 0.3
      data.crop: 704  # just under CamVid's height, so that pool5's grid shifts
      train: {epochs: 10, frozen_blocks: 4, frozen_features: stored, backbone_lr_scale: 0.1}
