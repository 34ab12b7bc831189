task: paysim
shots: all
method: [xgboost, gcn, gcn-dqn]
set:
  raw.preset: paper
  gcn.preset: paper
  gcn-dqn.preset: paper

paper:
  citation: Businge et al. 2025, doi:10.30574/wjarr.2025.28.2.3761
  departures:
    - A row keeps its 10 most similar neighbours, all from the past. The paper keeps every pair.
    - An epoch is at most 16 batches, an eighth of each fraud, and training stops early.
    - The networks standardise their input once more after the paper's min-max scaling.
    - The paper gives no state, actions or reward for its DQN, so those are this project's.
    - Decisions follow the task's rewards. The paper gives no threshold and no class ratio.
  parts:
    paysim:
      rows: 6362620
      metrics: [roc_auc, average_precision, f1]
      plots: [precision-recall]
      departures:
        - The paper does not say how it split PaySim.
      published:
        roc_auc: { xgboost: { all: .948 }, gcn: { all: .978 }, gcn-dqn: { all: .997 } }
        average_precision: { xgboost: { all: .412 }, gcn: { all: .578 }, gcn-dqn: { all: .675 } }
        f1: { xgboost: { all: .756 }, gcn: { all: .879 }, gcn-dqn: { all: .925 } }
    ieee-cis:
      run: { task: ieee-cis }
      rows: 590540
      metrics: [roc_auc, average_precision, f1]
      plots: [precision-recall]
      published:
        roc_auc: { xgboost: { all: .952 }, gcn: { all: .980 }, gcn-dqn: { all: .993 } }
        average_precision: { xgboost: { all: .425 }, gcn: { all: .582 }, gcn-dqn: { all: .654 } }
        f1: { xgboost: { all: .768 }, gcn: { all: .882 }, gcn-dqn: { all: .930 } }
