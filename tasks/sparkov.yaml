description: Card payments in the United States from the Sparkov generator
source:
  kaggle: kartik2112/fraud-detection/versions/1
  files: [fraudTest.csv]
  credit: Kartik Shenoy, with the Sparkov generator; CC0
label: is_fraud
time: trans_date_trans_time
amount: amt
accounts: [cc_num, merchant]
question: Is the card payment fraudulent?
narrative:
  - "Payment of {amt} for {category} in hour {hour}."
  - "Cardholder {gender}, {age}, from a town of {city_pop} in {state}."
split: { kind: time }
segments: { category: category, merge: { grocery_net: grocery, grocery_pos: grocery } }

# Names, streets and coordinates identify the cardholder. Every merchant's name begins with
# "fraud_", which would mislead a language model.
other_columns: drop
columns:
  category:
    name: merchant category
    meaning: the kind of shop; net is online and pos is in person
    format: text
  hour:
    name: hour
    meaning: the hour of the day, 0 to 23
    format: integer
    derive: { kind: hour, of: [trans_date_trans_time] }
  amt:
    name: amount
    meaning: the sum paid, in dollars
    format: money
  gender:
    name: gender
    meaning: the cardholder's gender
    format: text
  age:
    name: age
    meaning: the cardholder's age in years
    format: integer
    derive: { kind: years, of: [dob, trans_date_trans_time] }
  state:
    name: state
    meaning: where the cardholder lives
    format: text
  city_pop:
    name: city population
    meaning: the size of the cardholder's town
    format: integer
