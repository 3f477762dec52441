# The choices behind the recipe `quick`, in a shorter training. Compare them with `--split val`.
recipe: quick
set: {train.effort: 0.25, data.flip: false, loss.weighting: rare, model.finest: 4}
variants:
  base: {}
  no-weights: {loss.weighting: none}
  finest-2: {model.finest: 2}
