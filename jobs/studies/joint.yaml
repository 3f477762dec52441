# The paper's footnote 3: the DAG-RNN on a frozen CNN-65, against both trained together.
variants:
  cnn65: {recipe: cnn65}
  frozen: {recipe: cnn65-dag8, from: cnn65, train.freeze: backbone}
  joint: {recipe: cnn65-dag8, from: cnn65}
baseline: frozen
