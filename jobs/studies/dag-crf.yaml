# What the DAG-RNN and the CRF add to `quick`, over convolutions that train for the same time.
recipe: quick
variants:
  convolutions: {model.context: conv, model.sweeps: false, model.crf: none, train.effort: 1.4}
  quick: {}
