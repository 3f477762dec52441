# The optimiser of the recipe `quick`, in a short training. Compare them with `--split val`.
# AdamW's steps are cheaper, so it gets more of them.
recipe: heavy-quick.yaml
set: {data.val_split: null, train.frozen_features: stored, train.weight_decay: 0.01}
seeds: [0, 1, 2, 3]
variants:
  adamw: {train.optimizer: adamw, train.epochs: 9}
  muon: {train.epochs: 8}
