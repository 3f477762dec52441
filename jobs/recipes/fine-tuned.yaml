# For photos that are unlike those of pretraining: the top blocks of DINOv2-small train, with DAG-RNN(8) + skips.
model:
  backbone: auto  # dinov2-small, or that of train.init_from
  context: dag8
  upsampling: skips
  coarse_scores: true
data: {scale: auto, crop: auto, zoom: [0.7, 1.45], rare_crops: 0.5}
loss: {iou: 1}
train: {epochs: auto, batch_size: auto, validate_every: auto, backbone_lr_scale: auto, frozen_blocks: auto}
