# Each CRF trains for one epoch on the same frozen network.
recipe: default
variants:
  none: {model.crf: none}
  gaussian:
    <<: &on_top
      from: none
      model.potentials: {cell: 1, bilateral_dilation: 2, noise: 0}
      train: {freeze: network, epochs: 1, lr: 0.005}
    model.crf: gaussian
  discrete-7: {<<: *on_top, model.crf: discrete, model.potentials.window: 7}
  discrete-9: {<<: *on_top, model.crf: discrete, model.potentials.window: 9}
  discrete-11: {<<: *on_top, model.crf: discrete, model.potentials.window: 11}
  continuous: {<<: *on_top, model.crf: continuous}
  on-cells:
    <<: *on_top
    model.crf: discrete
    model.potentials: {cell: 4, bilateral_dilation: 3, noise: 1.5}
    train.lr: 0.02
