# Whether fine-tuning repays its time, in a shorter training. Compare them with `--split val`.
recipe: default
set: {data.views: 1, data.val_split: null, train.frozen_features: stored}
variants:
  head: {train.freeze: encoder, train.lr: 0.004, train.epochs: 44}
  fine-tuned: {train.head_epochs: 20, train.epochs: 2}
seeds: [0, 1, 2]
