extends: paysim
description: PaySim without the four balances, which nearly give its label away
drop: [oldbalanceOrg, newbalanceOrig, oldbalanceDest, newbalanceDest]
