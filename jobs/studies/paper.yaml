# The six rows of the paper's Tables 1 to 3. On CamVid the paper also trains on `val`.
variants:
  cnn65: {recipe: cnn65}
  cnn65-enn: {recipe: cnn65-enn, from: cnn65}
  cnn65-dag4: {recipe: cnn65-dag4, from: cnn65}
  cnn65-dag8: {recipe: cnn65-dag8, from: cnn65}
  vgg-enn: {recipe: vgg-enn}
  vgg-dag8: {recipe: vgg-dag8}
baseline: cnn65-enn
