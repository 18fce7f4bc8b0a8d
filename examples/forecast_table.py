"""Forecasts the next day's temperature at several stations, from a long table with gaps and nulls.

    python examples/forecast_table.py                # made-up readings
    python examples/forecast_table.py weather.csv    # nycflights13's weather, or a table like it

The table needs the columns origin, time_hour, temp, dewp, humid and pressure, in any row order.
A model is fitted and scored on each of the last three days, beside repeating the day before.
"""

import argparse

import numpy as np
import pandas as pd

import fastbatch as fb

FEATURES = ["temp", "dewp", "humid", "pressure"]


def forecast(table):
    """The mean errors of the model and of the day before; the last day's rows with predictions."""
    steps = {"by": "origin", "time": "time_hour", "step": "1h", "missing": "mask"}
    ahead = {"targets": "temp", "lead": 1, "horizon": 24}
    windows, errors = fb.Windows.from_table(table, 168, features=FEATURES, **steps, **ahead), []
    for train, test in windows.backtest(3):
        past = train.covered.values.astype("float64")  # long sums drift in float32
        model = Ridge(np.nanmean(past, axis=0), np.nanstd(past, axis=0)).fit(train.loader(1024))
        batch = test.take(range(len(test)))
        scored = batch["y_mask"] & batch["x_mask"][:, -24:, 0]
        forecasts = model.predict(batch), batch["x"][:, -24:, 0]
        errors.append([abs(values - batch["y"])[scored].mean() for values in forecasts])
    latest = train.last()
    predictions = latest.to_table(model.predict(latest.take(range(len(latest))))).to_pandas()
    return np.mean(errors, axis=0), predictions.merge(table, on=["origin", "time_hour"])


class Ridge:
    """A linear model of a window's scaled values, in which a masked one counts as the mean."""

    PENALTY = 100.0

    def __init__(self, mean, scale):
        self.mean, self.scale = mean, np.where(scale > 0, scale, 1)

    def inputs(self, batch):
        scaled = (batch["x"] - self.mean) / self.scale * batch["x_mask"]
        return scaled.reshape(len(scaled), -1)

    def fit(self, batches):
        xx = xy = 0
        for batch in batches:
            whole = batch["y_mask"].all(axis=1)
            x, y = self.inputs(batch)[whole], batch["y"][whole] - self.mean[0]
            xx, xy = xx + x.T @ x, xy + x.T @ y
        self.weights = np.linalg.solve(xx + self.PENALTY * np.eye(len(xx)), xy)
        return self

    def predict(self, batch):
        return self.inputs(batch) @ self.weights + self.mean[0]


def made_up(days):
    """Hourly readings at three stations, shuffled, with lost rows and missing values."""
    rng = np.random.default_rng(0)
    hours = pd.date_range("2013-01-01", periods=24 * days, freq="h", tz="UTC")
    grid = pd.MultiIndex.from_product([["north", "east", "south"], hours])
    table = grid.to_frame(index=False, name=["origin", "time_hour"])
    daily = np.sin(table["time_hour"].dt.hour * np.pi / 12)
    for name, mean, swing in zip(FEATURES, (55, 40, 60, 1015), (10, 3, -15, 1)):
        table[name] = mean + swing * daily + rng.normal(size=len(table))
    table.loc[rng.random(len(table)) < 0.1, "pressure"] = np.nan
    return table.sample(frac=0.995, random_state=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", help="the readings (default: made up)")
    parser.add_argument("--days", type=int, default=120, help="how many days to make up")
    options = parser.parse_args()
    if options.csv:
        table = pd.read_csv(options.csv, parse_dates=["time_hour"])
    else:
        table = made_up(options.days)
    (model, naive), joined = forecast(table)
    print(f"mean error of the model: {model:.2f}")
    print(f"mean error of repeating the day before: {naive:.2f}")
    print(joined[["origin", "time_hour", "ahead", "prediction", "temp"]].head().to_string())


if __name__ == "__main__":
    main()
