extends: paysim
description: Simulated mobile-money transactions, made on the spot in PaySim's columns
source:
  simulate: { rows: 50000, seed: 0, fraud_rate: 0.01 }
