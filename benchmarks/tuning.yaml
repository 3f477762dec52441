# Whether fine-tuning repays its time: two ways to go on from one trained head, which `--set train.init_from` names.
# Compare them with `--split val`.
recipe: fine-tuned
set: {data.views: 1, data.val_split: null, train.frozen_features: stored, train.lr: 0.001}
variants:
  head: {train.freeze: encoder, train.epochs: 15}
  fine-tuned: {train.epochs: 2}
seeds: [0, 1, 2]
