# What some settings of `quick` are worth, in a short training. Compare them with `--split val`.
# A step with the DAG-RNN takes longer, so it gets fewer of them.
recipe: quick
set: {data.fineness: 1, data.val_split: null, train.frozen_features: stored}
seeds: [0, 1, 2]
variants:
  quick: {train.epochs: 34}
  dag8: {model.context: dag8, train.epochs: 31}
  no-splice: {data.splice: 0, train.epochs: 34}
  class-weights: {loss.weighting: rare, loss.k: 1.5, train.epochs: 34}
