# What the gated sweeps add to `quick`, in a short training. Compare them with `--split val`.
# The control's steps are cheaper, so it gets more of them.
recipe: heavy-quick.yaml
set: {data.val_split: null, train.frozen_features: stored}
seeds: [0, 1, 2, 3, 4]
variants:
  control: {train.epochs: 14}
  sweeps: {model.sweeps: true, train.epochs: 12}
