import sys

import numpy as np
import pytest

import fastbatch as fb
from benchmarks import strategies


def test_same_company_counts_the_mates_met_again():
    first = fb.Plan([0, 1, 2, 3], [0, 3, 4])
    assert strategies.same_company(first, first.shuffle(0)) == 1
    assert strategies.same_company(first, fb.group(4, 2)) == pytest.approx(1 / 3)


def test_the_mix_is_0_for_batches_of_one_length_and_1_for_even_samples():
    lengths = np.array([1, 9, 1, 9])
    assert strategies.mix_of_lengths(fb.cluster(lengths, 2), lengths) == 0
    assert strategies.mix_of_lengths(fb.group(4, 2), lengths) == 1


def test_the_script_prints_the_tables_and_draws_the_plot(tmp_path, monkeypatch, capsys):
    (tmp_path / "lengths").mkdir()
    for file, unit, _ in strategies.SETS.values():
        histogram = "length,count\n64,40\n128,40\n"
        rows = f"{64 * unit}\n{128 * unit}\n" * 40
        (tmp_path / "lengths" / file).write_text(histogram if file.endswith(".csv") else rows)
    plot = tmp_path / "plot.svg"
    monkeypatch.setattr(sys, "argv", ["strategies", "--data", str(tmp_path), "--plot", str(plot)])
    strategies.main()
    assert "| bucket, 8 bounds | 0.00% | 0.00% | 0.00% | 0.00% |" in capsys.readouterr().out
    assert "LibriSpeech" in plot.read_text("utf-8")
