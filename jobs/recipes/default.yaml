# The most accurate: DINOv2-small + DAG-RNN(8) + skips. What is `auto` follows from the backbone and the data.
model:
  backbone: auto  # dinov2-small, or that of train.init_from
  context: dag8
  upsampling: skips
  coarse_scores: true
data: {scale: auto, crop: auto, zoom: [0.7, 1.45], rare_crops: 0.5}
loss: {iou: 1}
train: {epochs: auto, batch_size: auto, validate_every: auto, backbone_lr_scale: auto, frozen_blocks: auto}
