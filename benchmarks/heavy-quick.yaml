# A recipe: `quick` with skip connections and no CRF, which some sections of docs/results.md measure.
model:
  backbone: auto  # dinov2-small, or that of train.init_from
  features: 192
  context: dag8
  upsampling: skips
  detail_backbone: plain
  finest: 2
  skip_channels: 12
  subpixel: true
  coarse_scores: true
data: {scale: auto, crop: auto, zoom: [1, 1], flip: false, rare_crops: 0.5}
loss: {weighting: none, iou: 1}
train:
  freeze: encoder
  frozen_features: auto
  optimizer: muon
  lr: 0.004
  weight_decay: 0.5  # without augmentation, the head would learn its images by heart
  detail_lr_scale: 1
  epochs: auto
  batch_size: auto
  validate_every: auto
