# Eq. 8 against no weights and against the usual ones.
recipe: default
variants:
  none: {loss.weighting: none}
  inverse: {loss.weighting: inverse}
  median: {loss.weighting: median}
  rare-k1.5: {loss.weighting: rare, loss.k: 1.5}
  rare-k2: {loss.weighting: rare, loss.k: 2}
  rare-k4: {loss.weighting: rare, loss.k: 4}
