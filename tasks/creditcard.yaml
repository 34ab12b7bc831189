description: Two days of European card payments, as 28 anonymous components and the amount
source:
  kaggle: mlg-ulb/creditcardfraud/versions/3
  files: [creditcard.csv]
  credit: ULB Machine Learning Group; DbCL 1.0
label: Class
time: Time # seconds from the first payment
amount: Amount
question: Is the card payment fraudulent?
narrative: ["Payment of {Amount} in hour {hour}."]
split: { kind: stratified } # two days are too few to hold a period back

other_columns: keep # V1 to V28
columns:
  hour:
    name: hour
    meaning: the hour of the day, counted from the first payment
    format: integer
    derive: { kind: hour, of: [Time] }
  Amount:
    name: amount
    meaning: the sum paid
    format: money
