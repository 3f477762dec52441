# Small and fast to serve: MobileNetV3, the DAG-RNN and the guided decoder. `scenelab distill` gives it a teacher.
model:
  backbone: mobilenetv3_large_100.ra_in1k
  stride: 16
  context: dag8
  hidden: 32
  upsampling: guided
  detail_backbone: plain  # no sweeps: they would more than double the time of its ONNX file
data: {scale: auto, crop: 256, zoom: [0.7, 1.45], rare_crops: 0.8, splice: 0.5}
loss: {iou: 1, iou_over: batch, pixel_step: 2}
train:
  optimizer: muon
  lr: 0.003
  backbone_lr_scale: 0.3
  detail_lr_scale: 1
  weight_decay: 0.1
  epochs: auto
  effort: 1.5
  batch_size: auto
  validate_every: auto
