# ResNet-18 + DAG-RNN(8), with every key at its default. A file without a `base` starts from this.
model: {backbone: resnet18.a1_in1k, context: dag8}
