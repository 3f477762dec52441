# The paper's VGG-conv5-DAG-RNN(8).
model: {backbone: vgg-conv5, context: dag8, hidden: 128, shortcut: false}
data: {scale: auto, crop: null, zoom: [1, 1], flip: false, turns: false, jitter: 0}
train:
  epochs: 35
  batch_size: 1
  optimizer: sgd
  lr: 0.001
  backbone_lr_scale: 1
  weight_decay: 0
  schedule: exponential
