handler:
  # The training images are 8 x 8 block averages of the whole digit, so average and do not crop.
  resize: [8, 8]
  interpolation: box
  mean: 0.5
  std: 0.5
