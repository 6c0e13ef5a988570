# II-GOOT beside the untouched backbone, on any model and data set.
fair:
  train: [ii_goot]
