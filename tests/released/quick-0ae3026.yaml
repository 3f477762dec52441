# The recipe `quick` of that release.
model:
  backbone: auto  # dinov2-small, or that of train.init_from
  context: conv
  upsampling: skips
  detail_backbone: light
  skip_channels: 6
  subpixel: true
  subpixel_levels: all
  coarse_scores: true
data: {scale: auto, crop: auto, zoom: [1, 1], flip: true, rare_crops: 0.8, splice: 0.7}
loss: {weighting: none, iou: 1, iou_over: batch, on_cells: true}
train:
  freeze: encoder
  frozen_features: auto
  optimizer: muon
  lr: auto
  head_lr: 0.008
  weight_decay: 0.5  # with so little augmentation, the head would learn its images by heart
  detail_lr_scale: 1
  epochs: auto
  batch_size: auto
  validate_every: auto
