task: paysim
split: stratified
base_rate: 0.25
shots: all
test_rows: 4000
method:
  - encoder
  - dqn
  - a2c
  - dqn:raw+encoder-embedding
  - a2c:raw+encoder-embedding
  - ppo:raw+encoder-embedding
  - linucb:raw+encoder-embedding
  - epsilon-greedy:raw+encoder-embedding
set:
  encoder.tuned_layers: all
  encoder.learning_rate: 0.00002
  dqn.preset: paper
  a2c.preset: paper
  ppo.preset: paper

paper:
  citation: Hacini et al. 2025, Algorithms 18(12):792
  departures:
    - The class ratio is that of the paper's confusion matrix. Its text claims the natural rate.
    - The encoder is tuned on a sample of the training rows, and the agents learn on other rows.
    - The paper does not describe its naive bandit. Ours is epsilon-greedy.
  parts:
    paysim:
      rows: 6362620
      metrics: [f1, reward]
      plots: [f1-by-method, training]
      departures:
        - The split is stratified, as the paper's counts imply. Its text claims one by time.
        - The encoder is DistilBERT. The paper names both that and FinBERT.
      published:
        f1:
          a2c: { all: .672 }
          a2c:raw+encoder-embedding: { all: .9985 }
          ppo:raw+encoder-embedding: { all: .942 }
          dqn:raw+encoder-embedding: { all: .722 }
          epsilon-greedy:raw+encoder-embedding: { all: .240 }
          linucb:raw+encoder-embedding: { all: .382 }
    card:
      run: { task: creditcard, base_rate: 0.16667, test_rows: 2000 }
      rows: 284807
      metrics: [f1, reward]
      plots: [f1-by-method]
      published:
        f1:
          encoder: { all: .757 }
          dqn: { all: .936 }
          a2c:raw+encoder-embedding: { all: .815 }
          dqn:raw+encoder-embedding: { all: .857 }
