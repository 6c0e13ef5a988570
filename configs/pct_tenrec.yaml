# The PCT paper's Table 1 on its own data, which needs a licence from Tencent. NOT RUN on the real file.
#   recbole-fair convert QK-article.csv --dataset tenrec --item-fields item_score3:float --sample-users 20000
model: [BPR, LightGCN, SASRec]
dataset: tenrec
user_inter_num_interval: "[5,inf)"
item_inter_num_interval: "[5,inf)"
eval_args: {split: {LS: valid_and_test}, order: TO, mode: full}
valid_metric: NDCG@10
fair:
  item_groups: {field: item_score3, at_least: 7}
  target: [avg_equal, equal]
  rerank: [calibrated, boosting, tfrom, regexp, pct, optimal]
  # The closest calibration, which is what PCT aims at. Like PCT, it does not even out the users' losses.
  optimal: {cost: least_total, max_c_kl: least}
  seeds: [2020, 2021, 2022, 2023, 2024]
  backbone:
    - {model: BPR, tune: {weight_decay: [0.0, 1e-6, 1e-5]}}
    - {model: LightGCN, tune: {reg_weight: [1e-5, 1e-3]}}
