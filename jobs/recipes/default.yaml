# The most accurate: the network of `quick` on DINOv2-base. What is `auto` follows from the backbone and the data.
model:
  backbone: dinov2-base
  token: auto
  token_dropout: 0.25
  context: dag8
  hidden: 32
  upsampling: guided
  detail_backbone: plain
  sweeps: true
  crf: discrete
  potentials: {cell: 4, bilateral_dilation: 3, noise: 1.5}
data: {scale: auto, crop: auto, zoom: [0.7, 1.45], views: 1, rare_crops: 0.8, splice: 0.7}
loss: {iou: 1, iou_over: batch, pixel_step: 2}
train:
  freeze: auto
  frozen_features: auto
  optimizer: muon
  lr: auto
  head_lr: 0.008
  weight_decay: auto
  detail_lr_scale: auto
  epochs: auto
  effort: 2
  crf_epochs: auto
  batch_size: auto
  validate_every: auto
  backbone_lr_scale: auto
  frozen_blocks: auto
with_given_weights: {model.backbone: auto}  # if train.init_from or model.weights is set
