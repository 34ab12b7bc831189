task: creditcard-balanced
shots: all
method:
  [
    rdqn, dqn,
    logistic, logistic:rough-set, logistic:chi2,
    logistic:pearson, logistic:forward, logistic:rfe,
    naive-bayes, naive-bayes:rough-set, naive-bayes:chi2,
    naive-bayes:pearson, naive-bayes:forward, naive-bayes:rfe,
    knn, knn:rough-set, knn:chi2,
    knn:pearson, knn:forward, knn:rfe,
    svm, svm:rough-set, svm:chi2,
    svm:pearson, svm:forward, svm:rfe,
    decision-tree, decision-tree:rough-set, decision-tree:chi2,
    decision-tree:pearson, decision-tree:forward, decision-tree:rfe,
    mlp, mlp:rough-set, mlp:chi2,
    mlp:pearson, mlp:forward, mlp:rfe,
  ]
set:
  rdqn.reducts: [paper, 5]

paper:
  citation: RDQN, rough sets with an ensemble of deep Q-networks
  parts:
    card:
      rows: 284807
      metrics: [accuracy]
      plots: [accuracy-by-method]
      departures:
        - Test rows are weighted to an even balance. SMOTE sees training rows only.
        - A fifth of the 70% that trains is held back to validate.
        - The paper gives no discretisation. Ours finds the reducts, and the DQNs read the numbers.
        - The hour of the day stands for the column Time in the paper's reducts.
        - The plain classifiers are calibrated on validation rows and get no SMOTE.
        - The paper's 0.915 is that of its best plain classifier, a neural network on all columns.
      published:
        accuracy:
          rdqn reducts=paper: { all: .9609 }
          mlp: { all: .915 }
    true-rate:
      run: { task: creditcard, base_rate: 0.00173 }
      rows: 284807
      metrics: [reward, recall, accuracy]
      plots: [roc_auc-by-method]
      departures:
        - The paper has no such run. Rows are weighted to the true rate, under the usual rewards.
      published: {}
