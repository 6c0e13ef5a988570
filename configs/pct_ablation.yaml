# The PCT paper's Table 3. Give it after pct_table1.yaml: --config_files="pct_table1 pct_ablation"
# Rows: (a) regexp with global, (b) regexp with kl, (c) pct with global, and PCT itself, pct with kl.
model: BPR
fair:
  target: avg_equal
  rerank: [regexp, pct]
  regexp: {solver: [global, kl]}
  pct: {solver: [global, kl, lp]}
  sweep: all
  cost_curve: []
