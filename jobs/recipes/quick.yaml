# A good model in minutes: DINOv2-small runs once over each image, and the DAG-RNN, decoder and CRF train on its output.
model:
  backbone: auto  # dinov2-small, or that of train.init_from
  token: auto
  token_dropout: 0.25  # stored features never vary, so the head would learn them by heart
  context: dag8
  hidden: 32
  upsampling: guided
  detail_backbone: plain
  sweeps: true
  crf: discrete
  potentials: {cell: 4, bilateral_dilation: 3, noise: 1.5}
data: {scale: auto, crop: auto, zoom: [1, 1], views: 1, rare_crops: 0.8, splice: 0.7}
loss: {weighting: none, iou: 1, iou_over: batch, pixel_step: 2}
train:
  freeze: encoder
  frozen_features: auto
  optimizer: muon
  lr: auto
  head_lr: 0.008
  weight_decay: 0.3
  detail_lr_scale: 1
  epochs: auto
  crf_epochs: auto
  batch_size: auto
  validate_every: auto
