# A ready ablation table: another simulator, in three modes, against real runs of six cells.
#
#   tune --config configs/profile-ablation.yaml         # the best cell that really was feasible
#   tune trust --config configs/profile-ablation.yaml   # where that simulator can be believed
name: profile-ablation
slo: [pass_rate>=95%] # the target that the table's feasibility flags follow
measurements: [data/profile-ablation.csv]
