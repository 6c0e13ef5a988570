# The II-GOOT paper's sweep over the advantaged share. Give it after ii_goot_table1.yaml:
# --config_files="ii_goot_table1 ii_goot_shares"
model: BPR
fair:
  user_groups: {top: [0.05, 0.1, 0.2, 0.3]}
  train: [ii_goot, soft_sharing]
  rerank: []
