task: sparkov

paper:
  citation: Gao 2024, doi:10.5220/0012956000004508
  parts:
    sparkov:
      rows: 555719
      bandit: { policy: [ucb1, thompson], rounds: 100000, runs: 100 }
      plots: [regret]
      departures:
        - The paper does not give its scale B. Both policies run at the largest reward, and at 1.
        - Seconds are those of this machine, without compilation.
      published:
        regret: { ucb1: { all: 2991 }, thompson: { all: 306 } }
        best_arm_share: { ucb1: { all: .9697 }, thompson: { all: .9969 } }
        seconds: { ucb1: { all: 136 }, thompson: { all: 121 } }
