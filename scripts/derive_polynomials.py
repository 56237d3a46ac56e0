#!/usr/bin/env python3
"""Derives the coefficients of tiledag's f32 math, and writes src/tiledag/dag/math/coefficients.h.

Each is a weighted minimax fit by Remez's exchange, on values from mpmath. The weight turns an error
of the fit into the relative error of the function that uses it. With --check, nothing is written,
and the exit status says whether the header is up to date.
"""

import argparse
import math
import struct
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp

HEADER = Path(__file__).resolve().parent.parent / "src/tiledag/dag/math/coefficients.h"
GRID_POINTS = 400
EXCHANGES = 8

Vector = list[float]
Function = Callable[[Any], Any]


@dataclass
class Fit:
    """`whole(t)` is approximated by `known(t) + factor(t) * P(t)`."""

    name: str
    formula: str
    interval: tuple[float, float]
    terms: int
    whole: Function
    known: Function = lambda t: 0
    factor: Function = lambda t: 1
    # The change in `whole` that changes the final result by its own size. By default, `whole`.
    scale: Function | None = None
    # Above 1, P is a ratio, whose denominator starts with 1.
    denominator_terms: int = 1


@dataclass
class Sample:
    t: float
    target: float
    weight: float


def to_f32(x: float) -> float:
    return float(struct.unpack("f", struct.pack("f", x))[0])


def horner(coefficients: Vector, t: float) -> float:
    result = 0.0
    for coefficient in reversed(coefficients):
        result = result * t + coefficient
    return result


def least_squares(columns: list[Vector], right: Vector) -> Vector:
    """By modified Gram-Schmidt. A square system is solved exactly."""
    rest = [*columns, right]
    upper = [[0.0] * len(rest) for _ in columns]
    for i, row in enumerate(upper):
        norm = math.fsum(x * x for x in rest[i])
        for j in range(i + 1, len(rest)):
            row[j] = math.fsum(x * y for x, y in zip(rest[i], rest[j], strict=True)) / norm
            rest[j] = [y - row[j] * x for x, y in zip(rest[i], rest[j], strict=True)]
    solution = [0.0] * len(columns)
    for i in reversed(range(len(columns))):
        later = range(i + 1, len(columns))
        solution[i] = upper[i][-1] - math.fsum(upper[i][j] * solution[j] for j in later)
    return solution


def sample(fit: Fit) -> list[Sample]:
    low, high = fit.interval
    samples = []
    for i in range(GRID_POINTS):
        t = low + (high - low) * (1 - mp.cospi((i + 0.5) / GRID_POINTS)) / 2
        whole, factor = fit.whole(t), fit.factor(t)
        weight = abs(factor / (fit.scale(t) if fit.scale else whole))
        samples.append(Sample(float(t), float((whole - fit.known(t)) / factor), float(weight)))
    return samples


def errors_of(samples: list[Sample], numerator: Vector, denominator: Vector) -> Vector:
    return [
        s.weight * (horner(numerator, s.t) / horner(denominator, s.t) - s.target) for s in samples
    ]


def alternating_peaks(errors: Vector, count: int) -> list[int]:
    peaks = [0]
    for i, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit, samples: list[Sample]) -> tuple[Vector, Vector]:
    """Starts from least squares. A ratio is made linear with the last round's denominator."""
    unknowns = fit.terms + fit.denominator_terms - 1
    numerator, denominator = [0.0], [1.0]
    for exchange in range(-fit.denominator_terms, EXCHANGES):
        points = samples
        if exchange >= 0:
            peaks = alternating_peaks(errors_of(samples, numerator, denominator), unknowns + 1)
            if len(peaks) <= unknowns:
                sys.exit(f"{fit.name}: the error does not alternate")
            points = [samples[i] for i in peaks]
        rows = [(s, s.weight / horner(denominator, s.t)) for s in points]
        columns = [[w * s.t**k for s, w in rows] for k in range(fit.terms)]
        for k in range(1, fit.denominator_terms):
            columns.append([-w * s.target * s.t**k for s, w in rows])
        if exchange >= 0:
            columns.append([(-1.0) ** i for i in range(len(rows))])
        solution = least_squares(columns, [w * s.target for s, w in rows])
        numerator, denominator = solution[: fit.terms], [1.0, *solution[fit.terms : unknowns]]
    return numerator, denominator


def round_coefficients(exact: Vector, samples: list[Sample]) -> Vector:
    """Rounds to f32 from the lowest power up, and lets the higher ones make up for each error."""
    rounded = list(exact)
    powers = [[s.weight * s.t**k for s in samples] for k in range(len(exact))]
    for k, power in enumerate(powers):
        lost = rounded[k] - to_f32(rounded[k])
        rounded[k] = to_f32(rounded[k])
        for j, share in enumerate(least_squares(powers[k + 1 :], power), start=k + 1):
            rounded[j] += lost * share
    return rounded


def array(name: str, values: Vector, element: str = "float") -> str:
    digits, suffix = (8, "f") if element == "float" else (16, "")
    rows = "".join(f"    {value:.{digits}e}{suffix},\n" for value in values)
    return f"inline constexpr {element} k{name}[] = {{\n{rows}}};\n"


def comment(text: str) -> str:
    return "".join(f"/// {line}\n" for line in textwrap.wrap(text, 96))


def derive(fit: Fit) -> str:
    samples = sample(fit)
    numerator, denominator = remez(fit, samples)
    denominator = [to_f32(c) for c in denominator]
    numerator = round_coefficients(numerator, samples)
    worst = max(map(abs, errors_of(samples, numerator, denominator)))
    low, high = fit.interval
    text = comment(f"{fit.formula}, for t in [{low:.4g}, {high:.4g}]. Error {worst:.1e}.")
    text += array(fit.name, numerator)
    return text + (array(fit.name + "Divisor", denominator) if len(denominator) > 1 else "")


def pieces(number: Any, widths: list[int]) -> Vector:
    """Positive numbers of at most these many bits, whose sum is the number's leading bits."""
    result = []
    for width in widths:
        unit = mp.ldexp(1, int(mp.floor(mp.log(number, 2))) + 1 - width)
        result.append(float(mp.floor(number / unit) * unit))
        number -= result[-1]
    return result


def fixed_pieces(fraction: Any) -> Vector:
    """Five runs of 28 bits after the point, then the rest."""
    result = []
    for run in range(1, 6):
        result.append(float(mp.ldexp(mp.floor(mp.ldexp(fraction, 28 * run)), -28 * run)))
        fraction -= result[-1]
    return [*result, float(fraction)]


def odd_series(name: str, function: str, end: float, terms: int) -> Fit:
    return Fit(
        name,
        f"{function}(x) = x + x t P(t), with t = x^2",
        (0, end**2),
        terms,
        whole=lambda t: getattr(mp, function)(mp.sqrt(t)) / mp.sqrt(t),
        known=lambda t: 1,
        factor=lambda t: t,
    )


def odd_ratio(name: str, function: str, end: float, terms: int, denominator_terms: int) -> Fit:
    return Fit(
        name,
        f"{function}(x) = x P(t) / Divisor(t), with t = x^2",
        (0, end**2),
        terms,
        whole=lambda t: getattr(mp, function)(mp.sqrt(t)) / mp.sqrt(t),
        denominator_terms=denominator_terms,
    )


def power_of_two(name: str, interval: tuple[float, float], terms: int) -> Fit:
    return Fit(name, "2^t = 1 + t P(t)", interval, terms, lambda t: 2**t, lambda t: 1, lambda t: t)


def logarithm(name: str, least: float, terms: int) -> Fit:
    formula, interval = "log(1 + t) = t + t^2 P(t)", (least - 1, 2 * least - 1)
    return Fit(name, formula, interval, terms, mp.log1p, lambda t: t, lambda t: t * t)


def scaled_erfc(t: Any) -> Any:
    return mp.exp(t * t) * mp.erfc(t)


def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def fits() -> list[Fit]:
    # Each interval has room for the rounding of the reduction before it.
    half_ln2, quarter_pi = 0.3467, 0.792
    ln2_f32, sqrt_pi_f32 = to_f32(math.log(2)), to_f32(math.sqrt(math.pi))
    two_over_ln2, short_ln4 = 2 / mp.ln2, float.fromhex("0x1.62e4p0")
    # fmt: off
    return [
        Fit("Exp", "exp(t) = 1 + t + t^2 P(t)", (-half_ln2, half_ln2), 5,
            mp.exp, known=lambda t: 1 + t, factor=lambda t: t * t),
        Fit("Expm1", "expm1(t) = t + t^2 P(t)", (-half_ln2, half_ln2), 5,
            mp.expm1, known=lambda t: t, factor=lambda t: t * t),
        power_of_two("Exp2", (-0.5, 0.5), 6),
        power_of_two("Exp2ForTanh", (-0.5, 0.5), 5),
        power_of_two("FastExp2", (0, 1), 4),
        logarithm("Log", math.sqrt(0.5), 8),
        logarithm("Log1p", 0.75, 8),
        logarithm("FastLog", math.sqrt(0.5), 5),
        Fit("Log1pOfFraction", "log(1 + t) = t + t^2 P(t)", (0, 1), 8,
            mp.log1p, known=lambda t: t, factor=lambda t: t * t),
        Fit("PowLog2", "log2((1 + s) / (1 - s)) = s (2 / ln 2 + t P(t)), with t = s^2",
            (0, 0.1716**2), 4, lambda t: two_over_ln2 * mp.atanh(mp.sqrt(t)) / mp.sqrt(t),
            known=lambda t: two_over_ln2, factor=lambda t: t),
        Fit("PowExp2", "2^t = 1 + t c + t P(t), with c the f32 nearest to ln 2", (-0.501, 0.501), 6,
            lambda t: 2**t, known=lambda t: 1 + t * ln2_f32, factor=lambda t: t),
        odd_series("Sin", "sin", quarter_pi, 3),
        Fit("Cos", "cos(x) = 1 + t P(t), with t = x^2", (0, quarter_pi**2), 4,
            lambda t: mp.cos(mp.sqrt(t)), known=lambda t: 1, factor=lambda t: t),
        odd_series("Tan", "tan", quarter_pi, 6),
        odd_series("Asin", "asin", 0.5, 5),
        odd_series("Atan", "atan", 1, 9),
        odd_series("Sinh", "sinh", 1, 4),
        odd_series("Tanh", "tanh", 0.75, 5),
        odd_ratio("FastTanh", "tanh", 6.5, 4, 4),
        odd_series("Atanh", "atanh", 0.5, 6),
        Fit("Erf", "erf(x) = x + x P(t), with t = x^2", (0, 1), 6,
            lambda t: mp.erf(mp.sqrt(t)) / mp.sqrt(t), known=lambda t: 1),
        Fit("ErfTail", "erf(1 + t) = 1 - P(t)^4", (0, 3), 9, lambda t: mp.erfc(1 + t) ** 0.25,
            scale=lambda t: mp.erf(1 + t) / (4 * mp.erfc(1 + t) ** 0.75)),
        odd_ratio("FastErf", "erf", 3.3, 4, 4),
        Fit("Erfc", "exp(-t^2) / erfc(t) = 1 + t (c + P(t) / Divisor(t)), with c the f32 nearest "
            "to sqrt(pi)", (0, 10.1), 4, lambda t: 1 / scaled_erfc(t),
            known=lambda t: 1 + t * sqrt_pi_f32, factor=lambda t: t, denominator_terms=5),
        Fit("FastErfc", "erfc(t) = exp(-t^2) P(t) / Divisor(t)", (0, 10.1), 4, scaled_erfc,
            denominator_terms=5),
        Fit("Gaussian", "2^(t / c) = 1 + t P(t), with c the first 15 bits of ln 4",
            (-2 * half_ln2, 2 * half_ln2), 6,
            lambda t: 2 ** (t / short_ln4), known=lambda t: 1, factor=lambda t: t),
        Fit("NormalTail", "erfc(t / sqrt(2)) / 2 = exp(-t^2 / 2) P(t) / Divisor(t)", (0, 14.75), 5,
            lambda t: scaled_erfc(t / mp.sqrt(2)) / 2, denominator_terms=6),
        Fit("Erfinv", "erfinv(x) = x P(t), with t = -log(1 - x^2)", (0, 5), 10, erfinv_ratio),
        Fit("ErfinvTail", "erfinv(x) = x P(t), with t = sqrt(-log(1 - x^2)) - 3", (-0.77, 1), 9,
            lambda t: erfinv_ratio((t + 3) ** 2)),
        Fit("ErfinvFarTail", "erfinv(x) = x P(t), with t = sqrt(-log(1 - x^2)) - 5", (-1.01, 1.01),
            5, lambda t: erfinv_ratio((t + 5) ** 2)),
    ]
    # fmt: on


def header() -> str:
    mp.prec = 256
    constants = [
        comment("pi / 2, as a sum.") + array("HalfPiPieces", pieces(mp.pi / 2, [24] * 3)),
        comment("2 / pi, as a sum. The product of an f32 with any but the last is exact.")
        + array("TwoOverPiPieces", fixed_pieces(2 / mp.pi), "double"),
    ]
    mp.prec = 90
    return "\n".join(
        [
            "#pragma once\n",
            "// Written by scripts/derive_polynomials.py. Coefficients start at the lowest "
            "power. An",
            "// error is relative to the function's result, and leaves out the rounding of each "
            "step.\n",
            "// clang-format off\nnamespace tiledag::detail::numerics {\n",
            *map(derive, fits()),
            *constants,
            "}  // namespace tiledag::detail::numerics\n",
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only compare with the header")
    if parser.parse_args().check:
        return 0 if HEADER.read_text() == header() else 1
    HEADER.write_text(header())
    return 0


if __name__ == "__main__":
    sys.exit(main())
