"""Simulated mobile-money transactions in PaySim's columns. No real account is behind them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

TYPES = ("CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER")
CASH_IN, CASH_OUT, DEBIT, PAYMENT, TRANSFER = range(5)
_DAYS = 30
_HOURS = np.arange(24)
_BY_DAY = 0.04 + np.exp(-(((_HOURS - 14) / 5) ** 2))
_BY_NIGHT = 0.5 + np.exp(-(((_HOURS - 3) / 3) ** 2))

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def simulate(rows: int = 50_000, seed: int = 0, fraud_rate: float = 0.01) -> pd.DataFrame:
    """Thirty days of transactions, in time order. The same arguments give the same table."""
    random = np.random.default_rng(seed)
    customers = max(20, rows // 12)
    world = _World(random, random.lognormal(9.5, 1.3, customers), max(5, customers // 20))
    frauds = max(1, round(rows * fraud_rate))
    bursts, probes, sprees = frauds * 3 // 10, frauds // 5, (rows - frauds) // 50
    events = pd.concat(
        [
            world.everyday(rows - frauds - sprees).assign(fraud=0),
            world.bursts(sprees, honest=True).assign(fraud=0),
            world.takeovers(frauds - bursts - probes).assign(fraud=1),
            world.bursts(bursts, honest=False).assign(fraud=1),
            world.probes(probes).assign(fraud=1),
        ]
    )
    shuffled = random.permutation(rows)  # so that a row's place within its hour says nothing
    return world.ledger(
        events.iloc[shuffled[np.argsort(events["step"].to_numpy()[shuffled], kind="stable")]]
    )


@dataclass(frozen=True)
class _World:
    """Accounts are numbered customers first, then merchants. Balances vary around `wealth`."""

    random: np.random.Generator
    wealth: Floats
    merchants: int

    def everyday(self, count: int) -> pd.DataFrame:
        kind = self.random.choice(5, count, p=[0.22, 0.33, 0.01, 0.34, 0.10])
        origin = self._customers(count)
        balance = self._balances(origin)
        typical = np.array([0.4, 0.2, 0.05, 0.04, 0.25])[kind]
        share = np.minimum(1, typical * self.random.lognormal(0, 0.8, count))
        to = np.where(kind == PAYMENT, self._merchants(count), self._others(origin))
        return self._events(self._steps(count, _BY_DAY), kind, origin, to, balance, balance * share)

    def takeovers(self, count: int) -> pd.DataFrame:
        """Most of a victim's balance goes to a mule, who soon takes it out as cash."""
        cases = (count + 1) // 2
        victim, step = self._customers(cases), self._steps(cases, _BY_NIGHT)
        mule, balance = self._mules(victim), 2 * self._balances(victim)
        stolen = balance * np.minimum(1, self.random.uniform(0.6, 1.3, cases))
        held = stolen * self.random.uniform(0, 0.2, cases) * (self.random.random(cases) < 0.5)
        later = step + self.random.integers(0, 3, cases)
        moved = self._events(step, TRANSFER, victim, mule, balance, stolen).assign(held=held)
        cashed = self._events(later, CASH_OUT, mule, self._others(mule), held + stolen, stolen)
        return pd.concat([moved, cashed]).iloc[:count]

    def bursts(self, count: int, *, honest: bool) -> pd.DataFrame:
        """Five like transfers from one account within two hours. Customers do this too."""
        case, turn = np.divmod(np.arange(count), 5)
        cases = count // 5 + 1
        origin = self._customers(cases)[case]
        step = self._steps(cases, _BY_DAY if honest else _BY_NIGHT)[case] + turn // 3
        share = self.random.uniform(*((0.02, 0.14) if honest else (0.1, 0.2)), cases)[case]
        first = self.wealth[origin] * self.random.lognormal(0, 0.5, cases)[case]
        to = self._others(origin) if honest else self._mules(origin)
        events = self._events(step, TRANSFER, origin, to, first * (1 - share * turn), first * share)
        return events if honest else events.assign(held=events["held"] / 20)

    def probes(self, count: int) -> pd.DataFrame:
        """Small payments that test whether stolen credentials work."""
        origin, amount = self._customers(count), self.random.lognormal(3, 1, count)
        step, balance = self._steps(count, _BY_NIGHT), self._balances(origin) + amount
        return self._events(step, PAYMENT, origin, self._merchants(count), balance, amount)

    def ledger(self, events: pd.DataFrame) -> pd.DataFrame:
        kind, to = events["kind"].to_numpy(), events["to"].to_numpy()
        amount = np.maximum(0.01, events["amount"].to_numpy().round(2))
        balance = np.maximum(amount, events["balance"].to_numpy().round(2))
        outgoing = np.where(kind == CASH_IN, -amount, amount)
        known = to < len(self.wealth)  # as in PaySim, merchants' balances are not recorded
        held = events["held"].to_numpy().round(2) * known
        numbers = 10**8 + self.random.choice(9 * 10**8, len(self.wealth) + self.merchants, False)
        letters = np.repeat(["C", "M"], [len(self.wealth), self.merchants])
        names = pd.array(np.char.add(letters, numbers.astype(str)), dtype="str")
        return pd.DataFrame(
            {
                "step": events["step"].to_numpy(),
                "type": pd.array(TYPES, dtype="str").take(kind),
                "amount": amount,
                "nameOrig": names.take(events["origin"].to_numpy()),
                "oldbalanceOrg": balance,
                "newbalanceOrig": (balance - outgoing).round(2),
                "nameDest": names.take(to),
                "oldbalanceDest": held,
                "newbalanceDest": np.maximum(0, held + outgoing).round(2) * known,
                "isFraud": events["fraud"].to_numpy(),
                "isFlaggedFraud": ((kind == TRANSFER) & (amount > 200_000)).astype(int),
            }
        )

    def _events(
        self,
        step: Integers,
        kind: Integers | int,
        origin: Integers,
        to: Integers,
        balance: Floats,
        amount: Floats,
    ) -> pd.DataFrame:
        held = self._balances(to % len(self.wealth)) * (self.random.random(len(to)) > 0.05)
        columns = {"step": step, "kind": kind, "origin": origin, "to": to}
        return pd.DataFrame(columns | {"balance": balance, "amount": amount, "held": held})

    def _steps(self, count: int, rhythm: Floats) -> Integers:
        hour = self.random.choice(24, count, p=rhythm / rhythm.sum())
        return 24 * self.random.integers(_DAYS, size=count) + np.where(hour, hour, 24)

    def _customers(self, count: int) -> Integers:
        return (len(self.wealth) * self.random.random(count) ** 1.5).astype(np.int64)

    def _others(self, origin: Integers) -> Integers:
        """One of the few accounts that each customer deals with."""
        return (origin + 1 + 3 * self.random.integers(5, size=len(origin))) % len(self.wealth)

    def _mules(self, victim: Integers) -> Integers:
        mule = (
            len(self.wealth)
            - 1
            - self.random.integers(len(self.wealth) // 100 + 2, size=len(victim))
        )
        return np.where(mule == victim, mule - 1, mule)

    def _merchants(self, count: int) -> Integers:
        return len(self.wealth) + self.random.integers(self.merchants, size=count)

    def _balances(self, accounts: Integers) -> Floats:
        return self.wealth[accounts] * self.random.lognormal(0, 0.5, len(accounts))
