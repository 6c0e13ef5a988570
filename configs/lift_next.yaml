# The field's usual benchmark: each user's last item is the test, and the one before it the validation.
# Seen items are hidden and all others are ranked. Pop stands for having no trained model.
model: Pop
dataset: amazon-beauty
epochs: 1
load_col: {inter: [user_id, item_id, timestamp]}
eval_args: {split: {LS: valid_and_test}, order: TO}
fair:
  seeds: [2020, 2021, 2022]
  rescore: [lift]
  cost_curve: []
