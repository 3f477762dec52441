# What each part adds to `default`.
recipe: default
variants:
  default: {}
  no-dag: {model.context: none}
  no-sweeps: {model.sweeps: false}
  no-weights: {loss.weighting: none}
  no-crf: {model.crf: none}
