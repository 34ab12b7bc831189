description: Mobile-money transactions from the PaySim simulator
source:
  kaggle: ealaxi/paysim1/versions/2
  files: [PS_20174392719_1491204439457_log.csv]
  credit: Lopez-Rojas, Elmir and Axelsson; CC BY-SA 4.0
label: isFraud
time: step # orders the rows, and is not a feature
time_unit: hours
amount: amount
accounts: [nameOrig, nameDest]
question: Is the mobile money transaction fraudulent?
narrative:
  - "{type} of {amount}, {parties}."
  - "Sender had {oldbalanceOrg}, now {newbalanceOrig}."
  - "Recipient had {oldbalanceDest}, now {newbalanceDest}."
label_words: ["0", "1"] # legitimate first
rewards: { caught: 10, passed: 1, false_alarm: -5, missed: -50 }
split: { kind: time, test: 0.2, validation: 0.16 }
segments: { category: type }

# Only the columns below are features. isFlaggedFraud is the simulator's own detector.
# Their order was chosen on validation rows: small models heed most what stands near the answer.
other_columns: drop
columns:
  parties:
    name: entity type
    meaning: the kinds of sender and recipient
    derive: { kind: initials, of: [nameOrig, nameDest], words: { C: customer, M: merchant } }
  oldbalanceDest:
    name: old balance at destination
    meaning: the recipient's balance before
    format: money
  newbalanceDest:
    name: new balance at destination
    meaning: the recipient's balance after
    format: money
  amount:
    name: amount
    meaning: the money moved, in local currency
    format: money
  oldbalanceOrg:
    name: old balance at origin
    meaning: the sender's balance before
    format: money
  newbalanceOrig:
    name: new balance at origin
    meaning: the sender's balance after
    format: money
  type:
    name: transaction type
    meaning: how the money moved
    format: text
