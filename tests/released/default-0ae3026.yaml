# The recipe `default` of that release.
model:
  backbone: dinov2-base  # `auto`, with train.init_from or model.weights
  context: conv
  upsampling: skips
  detail_backbone: light
  skip_channels: 6
  subpixel: true
  subpixel_levels: all
  coarse_scores: true
data: {scale: auto, crop: auto, zoom: [0.7, 1.45], rare_crops: 0.8, splice: 0.7}
loss: {iou: 1, iou_over: batch, on_cells: true}
train:
  freeze: auto
  frozen_features: auto
  optimizer: muon
  lr: auto
  head_lr: 0.008
  weight_decay: auto
  detail_lr_scale: 1
  epochs: auto
  batch_size: auto
  validate_every: auto
  backbone_lr_scale: auto
  frozen_blocks: auto
