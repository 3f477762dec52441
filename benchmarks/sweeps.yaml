# What the gated sweeps add to `quick`, in a short training. The control's steps are cheaper, so it gets more.
recipe: quick
set: {data.fineness: 1, data.val_split: null, train.frozen_features: stored}
seeds: [0, 1, 2, 3, 4]
variants:
  control: {train.epochs: 20}
  sweeps: {model.sweeps: true, train.epochs: 18}
