# What each part adds to a backbone that sees 18 pixels and starts from nothing. The trainings take equal times.
recipe: demo
set: {data.scale: 0.5, data.val_split: null, train.epochs: 100}
variants:
  whole: {train.max_minutes: 1.5}
  enn: {train.max_minutes: 1.5, model.context: enn}
  no-weights: {train.max_minutes: 1.5, loss.weighting: none}
  longer: {from: whole, train.max_minutes: 0.5, train.lr: 0.00125}
  crf:
    from: whole
    train: {max_minutes: 0.5, lr: 0.02, freeze: network}
    model: {crf: discrete, potentials: {cell: 4, bilateral_dilation: 3, noise: 1.5}}
