description: Online payments from Vesta, with device details for about a quarter of them
source:
  competition: ieee-fraud-detection
  files: [train_transaction.csv, train_identity.csv]
  join_on: TransactionID
  credit: Vesta and IEEE-CIS; the competition's rules apply
label: isFraud
time: TransactionDT # seconds
amount: TransactionAmt
accounts: [card1]
history: false # the paper has no features of a card's past
question: Is the online payment fraudulent?
narrative:
  - "Payment of {TransactionAmt} for product {ProductCD} in hour {hour}."
  - "Paid by {card4} {card6} card."
split: { kind: time }

# Over 400 more columns are anonymous. For prompts, keep a few with --columns.
other_columns: keep
drop: [TransactionID]
columns:
  ProductCD: { name: product, meaning: a code for what was bought, format: text }
  card4: { name: card network, format: text }
  card6: { name: card type, meaning: credit or debit, format: text }
  TransactionAmt: { name: amount, meaning: "the sum paid, in dollars", format: money }
  hour:
    name: hour
    meaning: the hour of the day, in an unstated time zone
    format: integer
    derive: { kind: hour, of: [TransactionDT] }
  P_emaildomain: { name: purchaser email domain, format: text }
  R_emaildomain: { name: recipient email domain, format: text }
  DeviceType: { name: device type, format: text }
  DeviceInfo: { name: device, format: text }
  id_30: { name: operating system, format: text }
  id_31: { name: browser, format: text }
  card1: { name: card code, meaning: an anonymous detail of the card, format: integer }
  addr1: { name: billing region, format: integer }
  addr2: { name: billing country, format: integer }
