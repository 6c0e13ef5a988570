# The II-GOOT paper's Table 2. Give it after ii_goot_table1.yaml: --config_files="ii_goot_table1 ii_goot_ablation"
model: LightGCN
fair:
  train: [intra, inter, ii_goot, soft_sharing]
  rerank: []
