"""Time the agents against stock Stable-Baselines3 with one environment, on PaySim at 3:1.

Stock is the `paper` preset. Both get the same scaled features and are evaluated on the same
validation rows. The time spent on evaluation is left out of both.
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.cases import single_job
from benchmarks.measuring import print_header, print_row
from harness.methods.registry import LEARNERS


def learning_curves(name, train, context, **settings):
    """Train an agent, and return its step, seconds and validation reward at each evaluation."""
    agent = LEARNERS[name](LEARNERS[name].Settings(**settings))
    agent.start()
    agent.fit(*train, context)
    return pd.DataFrame(agent.curves)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of paysim_all_frauds.csv")
    parser.add_argument(
        "--out", default="runs/paysim", help="the run folder that caches the encoder"
    )
    parser.add_argument("--steps", type=int, default=200_000, help="stock's training steps")
    parser.add_argument("--views", nargs="+", default=["raw", "raw+encoder-embedding"])
    arguments = parser.parse_args()
    options = {"data": arguments.samples / "paysim_all_frauds.csv", "split": "stratified"}
    options |= {"base_rate": 0.25, "shots": "all", "test_rows": 2, "out": arguments.out}
    print_header(
        "inputs",
        "agent",
        "steps/s, ours / stock",
        "ratio",
        "stock's reward",
        "ours",
        "seconds to stock's reward, ours / stock",
        "ratio",
    )
    for view in arguments.views:
        _, job = single_job("paysim", method=f"dqn:{view}", **options)
        pipeline = job.pipeline
        train = pipeline.fit_views(job.data, job.context)
        context = pipeline.context
        validation = pipeline.preprocessor.transform_labelled(context.validation, context)
        context = context.with_validation(validation)
        for name in ("dqn", "a2c", "ppo"):
            ours = learning_curves(name, train, context)
            stock = learning_curves(name, train, context, preset="paper", steps=arguments.steps)
            our_end = ours.iloc[-1]
            stock_end = stock.iloc[-1]
            our_speed = our_end["step"] / our_end["seconds"]
            stock_speed = stock_end["step"] / stock_end["seconds"]
            matches_stock = ours["validation_reward"] >= stock_end["validation_reward"]
            seconds_to_match = ours["seconds"][matches_stock].min()  # It is NaN if ours never does.
            print_row(
                train.rows.shape[1],
                name,
                f"{our_speed:,.0f} / {stock_speed:,.0f}",
                f"{our_speed / stock_speed:.0f}",
                f"{stock_end['validation_reward']:.3f}",
                f"{ours['validation_reward'].max():.3f}",
                f"{seconds_to_match:.2f} / {stock_end['seconds']:.0f}",
                f"{stock_end['seconds'] / seconds_to_match:.0f}",
            )


if __name__ == "__main__":
    main()
