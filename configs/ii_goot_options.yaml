# What the options of II-GOOT's two stages can do, on validation data. Give it after ii_goot_table1.yaml:
# --config_files="ii_goot_table1 ii_goot_options"
model: BPR
dataset: amazon-grocery
fair:
  seeds: [2020]
  report_on: valid
  train: [intra, inter]
  rerank: []
  intra: {share_weight: [0.03, 0.1, 0.3, 1.0]}
  inter: {inter_weight: [0.00005, 0.0005, 0.005]}
  sweep: all
