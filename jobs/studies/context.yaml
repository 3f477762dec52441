# What the context layer is worth. The last variant has a recurrent matrix for each predecessor (section 3.2).
recipe: default
variants:
  none: {model.context: none}
  enn: {model.context: enn}
  conv: {model.context: conv}
  dag4: {model.context: dag4}
  dag8: {model.context: dag8}
  dag8-per-predecessor: {model.context: dag8, model.recurrence: per_predecessor}
baseline: enn
