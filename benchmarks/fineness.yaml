# What finer tokens are worth to `quick`, in a short training. Compare them with `--split val`.
recipe: quick
set: {data.val_split: null, train.frozen_features: stored, train.epochs: 34}
seeds: [0, 1, 2]
variants:
  plain: {data.fineness: 1}
  finer: {data.fineness: 1.25}
  finer-one-view: {data.fineness: 1.25, data.views: 1}
