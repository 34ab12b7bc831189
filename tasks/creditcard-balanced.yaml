extends: creditcard
description: The card payments as the rough-set paper scores them, with both classes weighing the same
base_rate: 0.5
rewards: { caught: 1, passed: 1, false_alarm: -1, missed: -1 } # so that decisions aim at accuracy
split: { test: 0.3, validation: 0.14 }
