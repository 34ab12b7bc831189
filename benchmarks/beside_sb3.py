"""The agents beside stock Stable-Baselines3 with one environment, on PaySim at 3:1.

Stock is the `paper` preset. Both get the same scaled features and are judged on the same
validation rows. The time spent on judging is left out of both.
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.cases import single_job
from benchmarks.measuring import print_header, print_row
from harness.methods.registry import LEARNERS


def curves(name, train, context, **settings):
    agent = LEARNERS[name](LEARNERS[name].Settings(**settings))
    agent.start()
    agent.fit(*train, context)
    return pd.DataFrame(agent.curves)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of paysim_all_frauds.csv")
    parser.add_argument("--out", default="runs/paysim", help="where the encoder is, or will be")
    parser.add_argument("--steps", type=int, default=200_000, help="of the stock agents")
    parser.add_argument("--views", nargs="+", default=["raw", "raw+encoder-embedding"])
    arguments = parser.parse_args()
    options = {"data": arguments.samples / "paysim_all_frauds.csv", "split": "stratified"}
    options |= {"base_rate": 0.25, "shots": "all", "test_rows": 2, "out": arguments.out}
    print_header(
        *("inputs", "agent", "steps/s, ours / stock", "ratio", "stock's reward", "ours"),
        *("seconds to stock's reward, ours / stock", "ratio"),
    )
    for view in arguments.views:
        _, job = single_job("paysim", method=f"dqn:{view}", **options)
        train = job.pipeline.fit_views(job.data, job.context)
        validation = job.pipeline.preprocessor.transform_labelled(
            job.context.validation, job.context
        )
        context = job.context.with_validation(validation)
        for name in ("dqn", "a2c", "ppo"):
            ours = curves(name, train, context)
            stock = curves(name, train, context, preset="paper", steps=arguments.steps).iloc[-1]
            speeds = [end["step"] / end["seconds"] for end in (ours.iloc[-1], stock)]
            level = ours["validation_reward"] >= stock["validation_reward"]
            reached = ours["seconds"][level].min()  # NaN if it never gets there
            print_row(
                *(train.rows.shape[1], name, f"{speeds[0]:,.0f} / {speeds[1]:,.0f}"),
                *(f"{speeds[0] / speeds[1]:.0f}", f"{stock['validation_reward']:.3f}"),
                f"{ours['validation_reward'].max():.3f}",
                *(f"{reached:.2f} / {stock['seconds']:.0f}", f"{stock['seconds'] / reached:.0f}"),
            )


if __name__ == "__main__":
    main()
