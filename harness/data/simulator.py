"""Simulate mobile-money transactions with PaySim's columns. No real account is behind them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

TYPES = ("CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER")
CASH_IN, CASH_OUT, DEBIT, PAYMENT, TRANSFER = range(5)
_DAYS = 30
_HOURS = np.arange(24)
_DAYTIME_ACTIVITY = 0.04 + np.exp(-(((_HOURS - 14) / 5) ** 2))
_NIGHTTIME_ACTIVITY = 0.5 + np.exp(-(((_HOURS - 3) / 3) ** 2))

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def simulate(rows: int = 50_000, seed: int = 0, fraud_rate: float = 0.01) -> pd.DataFrame:
    """Simulate thirty days of transactions, in time order. Equal arguments give equal tables."""
    random = np.random.default_rng(seed)
    customers = max(20, rows // 12)
    wealth = random.lognormal(9.5, 1.3, customers)
    world = _World(random, wealth, merchants=max(5, customers // 20))
    frauds = max(1, round(rows * fraud_rate))
    fraud_bursts = frauds * 3 // 10
    probes = frauds // 5
    honest_bursts = (rows - frauds) // 50
    events = pd.concat(
        [
            world.everyday(rows - frauds - honest_bursts).assign(fraud=0),
            world.bursts(honest_bursts, honest=True).assign(fraud=0),
            world.takeovers(frauds - fraud_bursts - probes).assign(fraud=1),
            world.bursts(fraud_bursts, honest=False).assign(fraud=1),
            world.probes(probes).assign(fraud=1),
        ]
    )
    # Rows are shuffled before the sort, so that a row's position within its hour leaks nothing.
    shuffled = random.permutation(rows)
    order = shuffled[np.argsort(events["step"].to_numpy()[shuffled], kind="stable")]
    return world.to_paysim_columns(events.iloc[order])


@dataclass(frozen=True)
class _World:
    """The accounts, and a generator for each pattern of transactions between them.

    Customers are numbered first, then merchants. A customer's balance varies around `wealth`.
    """

    random: np.random.Generator
    wealth: Floats
    merchants: int

    def everyday(self, count: int) -> pd.DataFrame:
        """Generate ordinary legitimate transactions of all five types."""
        kind = self.random.choice(5, count, p=[0.22, 0.33, 0.01, 0.34, 0.10])
        origin = self._customers(count)
        balance = self._balances(origin)
        typical_share = np.array([0.4, 0.2, 0.05, 0.04, 0.25])[kind]
        share = np.minimum(1, typical_share * self.random.lognormal(0, 0.8, count))
        to = np.where(kind == PAYMENT, self._merchants(count), self._counterparties(origin))
        step = self._steps(count, _DAYTIME_ACTIVITY)
        return self._events(step, kind, origin, to, balance, balance * share)

    def takeovers(self, count: int) -> pd.DataFrame:
        """Generate takeovers: most of a victim's balance goes to a mule, who soon withdraws it."""
        cases = (count + 1) // 2
        victim = self._customers(cases)
        step = self._steps(cases, _NIGHTTIME_ACTIVITY)
        mule = self._mules(victim)
        balance = 2 * self._balances(victim)
        stolen = balance * np.minimum(1, self.random.uniform(0.6, 1.3, cases))
        mule_balance = (
            stolen * self.random.uniform(0, 0.2, cases) * (self.random.random(cases) < 0.5)
        )
        later = step + self.random.integers(0, 3, cases)
        moved = self._events(step, TRANSFER, victim, mule, balance, stolen)
        moved = moved.assign(to_balance=mule_balance)
        cashed = self._events(
            later, CASH_OUT, mule, self._counterparties(mule), mule_balance + stolen, stolen
        )
        return pd.concat([moved, cashed]).iloc[:count]

    def bursts(self, count: int, *, honest: bool) -> pd.DataFrame:
        """Generate bursts of five equal transfers from one account within two hours."""
        case, turn = np.divmod(np.arange(count), 5)
        cases = count // 5 + 1
        origin = self._customers(cases)[case]
        step = (
            self._steps(cases, _DAYTIME_ACTIVITY if honest else _NIGHTTIME_ACTIVITY)[case]
            + turn // 3
        )
        low, high = (0.02, 0.14) if honest else (0.1, 0.2)
        share = self.random.uniform(low, high, cases)[case]
        opening_balance = self.wealth[origin] * self.random.lognormal(0, 0.5, cases)[case]
        to = self._counterparties(origin) if honest else self._mules(origin)
        balance = opening_balance * (1 - share * turn)
        events = self._events(step, TRANSFER, origin, to, balance, opening_balance * share)
        return events if honest else events.assign(to_balance=events["to_balance"] / 20)

    def probes(self, count: int) -> pd.DataFrame:
        """Generate small payments that test whether stolen credentials work."""
        origin = self._customers(count)
        amount = self.random.lognormal(3, 1, count)
        step = self._steps(count, _NIGHTTIME_ACTIVITY)
        balance = self._balances(origin) + amount
        return self._events(step, PAYMENT, origin, self._merchants(count), balance, amount)

    def to_paysim_columns(self, events: pd.DataFrame) -> pd.DataFrame:
        kind = events["kind"].to_numpy()
        to = events["to"].to_numpy()
        amount = np.maximum(0.01, events["amount"].to_numpy().round(2))
        balance = np.maximum(amount, events["balance"].to_numpy().round(2))
        outgoing = np.where(kind == CASH_IN, -amount, amount)
        to_customer = to < len(self.wealth)  # As in PaySim, merchants' balances are recorded as 0.
        to_balance = events["to_balance"].to_numpy().round(2) * to_customer
        account_count = len(self.wealth) + self.merchants
        numbers = 10**8 + self.random.choice(9 * 10**8, account_count, replace=False)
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
                "oldbalanceDest": to_balance,
                "newbalanceDest": np.maximum(0, to_balance + outgoing).round(2) * to_customer,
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
        to_balance = self._balances(to % len(self.wealth))
        to_balance *= self.random.random(len(to)) > 0.05  # One account in twenty is empty.
        columns = {"step": step, "kind": kind, "origin": origin, "to": to}
        return pd.DataFrame(
            columns | {"balance": balance, "amount": amount, "to_balance": to_balance}
        )

    def _steps(self, count: int, hourly_activity: Floats) -> Integers:
        """Draw times as PaySim's `step`, which counts hours from 1."""
        hour = self.random.choice(24, count, p=hourly_activity / hourly_activity.sum())
        return 24 * self.random.integers(_DAYS, size=count) + np.where(hour, hour, 24)

    def _customers(self, count: int) -> Integers:
        return (len(self.wealth) * self.random.random(count) ** 1.5).astype(np.int64)

    def _counterparties(self, origin: Integers) -> Integers:
        """Draw one of the five accounts that each customer deals with."""
        return (origin + 1 + 3 * self.random.integers(5, size=len(origin))) % len(self.wealth)

    def _mules(self, victim: Integers) -> Integers:
        """Draw from the last 1% or so of the customers, but never the victim."""
        pool_size = len(self.wealth) // 100 + 2
        mule = len(self.wealth) - 1 - self.random.integers(pool_size, size=len(victim))
        return np.where(mule == victim, mule - 1, mule)

    def _merchants(self, count: int) -> Integers:
        return len(self.wealth) + self.random.integers(self.merchants, size=count)

    def _balances(self, accounts: Integers) -> Floats:
        return self.wealth[accounts] * self.random.lognormal(0, 0.5, len(accounts))
