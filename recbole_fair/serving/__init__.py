"""Reranking from fitted prices: one request, a stream of them, or batches of a large table.

prices            `Prices`, whose fields `price_fields` works out from a fit or from a later table of items
prices_file       the fields and the formats of their file, which `json_files` writes and reads
state_file        the same for a controller's state
catalogue         items by id (through id_numbers), and the rules under a later table of items
requests          a caller's arguments become a `Request`, after `lift` if the prices have one
ranker, kernels   a request becomes a list, at prices that lie as `layout` says
controller        moves those prices and keeps the totals, in a `ledger` whose kernels are in `steering`
stream, batches   rows in any order become a `request_batch`, once `shuffling` has brought users' together
batch_loop        serves such a batch in one compiled loop over the same kernels
"""
