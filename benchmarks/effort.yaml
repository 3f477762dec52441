# Whether the head of `default` gains from training twice as long. Compare them with `--split val`.
recipe: default
seeds: [0, 1, 2]
variants:
  default: {}
  twice: {train.effort: 2}
