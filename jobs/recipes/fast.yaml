# For a short training of a CNN: ResNet-18 + DAG-RNN(8) + skips.
model: {backbone: resnet18.a1_in1k, stride: 16, context: dag8, upsampling: skips, coarse_scores: true}
data: {scale: auto, crop: auto, zoom: [0.7, 1.45], rare_crops: 0.5}
loss: {iou: 1}
train: {epochs: auto, effort: 0.25, batch_size: auto, validate_every: auto, backbone_lr_scale: auto, frozen_blocks: auto}
