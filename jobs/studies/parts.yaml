# What the context layer, the class weights and the CRF each add to `default`.
recipe: default
variants:
  default: {}
  no-dag: {model.context: none}
  no-weights: {loss.weighting: none}
  crf: {from: default, model.crf: discrete, train.freeze: network, train.epochs: 1, train.lr: 0.005}
  # The CRF's control: the network trains for that epoch instead.
  longer: {from: default, train.epochs: 1, train.lr: 0.0002}
