# Small and fast to serve: MobileNetV3 + DAG-RNN(8) + skips. `scenelab distill` gives it a teacher.
model:
  backbone: mobilenetv3_large_100.ra_in1k
  stride: 16
  context: dag8
  upsampling: skips
  skip_channels: 8
  subpixel: true
  coarse_scores: true
data: {scale: auto, crop: 256, zoom: [0.7, 1.45], rare_crops: 0.5}
loss: {iou: 1}
train:
  optimizer: muon
  lr: 0.003
  backbone_lr_scale: 0.3
  weight_decay: 0.1
  epochs: auto
  effort: 2
  batch_size: auto
  validate_every: auto
