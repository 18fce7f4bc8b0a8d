"""Forecasts the next hours' temperature at several stations, from a long table with gaps.

    python examples/forecast_table.py                # made-up readings
    python examples/forecast_table.py weather.csv    # nycflights13's weather, or a table like it

The table needs the columns origin, time_hour, temp, dewp, humid and pressure, in any row order.
The model trains on the first four fifths of the time, and is scored on the rest.
"""

import argparse

import keras
import numpy as np
import pandas as pd

import fastbatch as fb
from fastbatch.integrations.keras import tf_dataset

FEATURES = ["temp", "dewp", "humid", "pressure"]
HISTORY, HORIZON = 24, 6


def made_up(days):
    """Hourly readings at three stations, shuffled, with lost rows and missing values."""
    rng = np.random.default_rng(0)
    hours = pd.date_range("2013-01-01", periods=24 * days, freq="h", tz="UTC")
    grid = pd.MultiIndex.from_product([["north", "east", "south"], hours])
    table = grid.to_frame(index=False, name=["origin", "time_hour"])
    daily = np.sin(table["time_hour"].dt.hour * np.pi / 12)
    for name, mean, swing in zip(FEATURES, (55, 40, 60, 1015), (10, 3, -15, 1)):
        table[name] = mean + swing * daily + rng.normal(size=len(table))
    table.loc[rng.random(len(table)) < 0.005, "pressure"] = np.nan
    return table.sample(frac=0.995, random_state=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", help="the readings (default: made up)")
    parser.add_argument("--days", type=int, default=120, help="how many days to make up")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    if options.csv:
        table = pd.read_csv(options.csv, parse_dates=["time_hour"])
    else:
        table = made_up(options.days)

    # Only the past may inform the scaling.
    cut = table["time_hour"].quantile(0.8)
    past = table.loc[table["time_hour"] < cut, FEATURES]
    table[FEATURES] = (table[FEATURES] - past.mean()) / past.std()

    windows = fb.Windows.from_table(
        table,
        HISTORY,
        by="origin",
        time="time_hour",
        step=pd.Timedelta(hours=1),
        features=FEATURES,
        targets="temp",
        lead=1,
        horizon=HORIZON,
        dtype="float32",
        target_dtype="float32",
    )
    train, test = windows.split(at=cut)
    print(f"stations: {', '.join(windows.names)}\ntrain: {train}\ntest: {test}")

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input(windows.shapes[0]), keras.layers.Flatten(), keras.layers.Dense(HORIZON)]
    )
    model.compile(keras.optimizers.Adam(3e-3), "mae")
    model.fit(tf_dataset(train, 32, seed=0), epochs=options.epochs, shuffle=False, verbose=0)

    degrees = past["temp"].std()
    error = model.evaluate(tf_dataset(test, 256), verbose=0)
    x, y = test.take(range(len(test)))
    print(f"mean error of the model: {error * degrees:.2f}")
    print(f"mean error of repeating the last reading: {abs(y - x[:, -1:, 0]).mean() * degrees:.2f}")


if __name__ == "__main__":
    main()
