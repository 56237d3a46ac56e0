"""Runs sm_90's SASS, as nvdisasm prints it, to count the instructions that warps issue.

Values are computed, so loops make their real trips and branches go where the data sends them.
NVIDIA does not specify SASS, so the meanings here are tested by the results of whole kernels. An
instruction that is not known is an error. Tensor cores and asynchronous copies are counted, but
compute nothing.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

Lanes = NDArray  # a value for each thread

WARP = 32
FIRST_PARAMETER = 0x210
SHARED_BYTES = 1 << 18
COUNTED_ONLY = {"NOP", "DEPBAR", "LDGDEPBAR", "LDGSTS", "LDSM", "HMMA", "MEMBAR"}
# Threads that have diverged meet again at these.
MEETING_POINTS = {"BSYNC", "BAR", "WARPSYNC", "SHFL", "VOTE"}
RELATIONS = {name.upper(): getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")}
JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
ROUNDINGS = {"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}


@dataclass(frozen=True)
class Launch:
    sass: str
    grid: tuple[int, int, int]
    threads: int
    parameters: bytes


@dataclass(frozen=True)
class Instruction:
    guard: str
    name: str
    modifiers: list[str]
    operands: list[str]


class Memory:
    """Global memory. Each tensor's bytes repeat without end, so that a few stand for gigabytes."""

    SPACING = 1 << 40

    def __init__(self) -> None:
        # Temporaries and workspaces, wherever they are. What no sampled block writes reads as 1.
        # The size is no power of two, so that those at round addresses do not share bytes.
        self.elsewhere = np.ones(5_000_000, np.float32).view(np.uint8)
        self.tensors: list[NDArray[np.uint8]] = []

    def add(self, data: NDArray[np.uint8]) -> int:
        self.tensors.append(data)
        return len(self.tensors) * self.SPACING

    def find(self, addresses: Lanes) -> tuple[NDArray[np.uint8], Lanes]:
        number = int(addresses[0]) // self.SPACING - 1
        data = self.tensors[number] if 0 <= number < len(self.tensors) else self.elsewhere
        return data, addresses % self.SPACING % data.size


def parse(sass: str) -> tuple[list[Instruction], dict[str, int]]:
    """The instructions, and the number of the one at each label."""
    code: list[Instruction] = []
    labels = {}
    for line in sass.splitlines():
        if found := re.match(r"\s*/\*[0-9a-f]+\*/\s+(?:@(\S+)\s+)?([\w.]+)(.*);", line):
            name, *modifiers = found[2].split(".")
            operands = found[3].replace(".reuse", "").replace(",", " ").split()
            code.append(Instruction(found[1] or "PT", name, modifiers, operands))
        elif line.endswith(":"):
            labels[line[:-1]] = len(code)
    return code, labels


def is_predicate(operand: str) -> bool:
    return re.fullmatch(r"!?U?P[\dT]", operand) is not None


def signed(word: Lanes) -> Lanes:
    return word.astype(np.int32).astype(np.int64)


def float_bits(value: Lanes, dtype: type = np.float32) -> Lanes:
    return np.asarray(value, dtype).view(f"u{np.dtype(dtype).itemsize}").astype(np.int64)


def lookup(table: int, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Any function of three bits."""
    result = a & ~a
    for row in range(8):
        if table >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result


class Blocks:
    """Some blocks of a launch, which run together. A word is an int64 below 2^32."""

    def __init__(self, launch: Launch, numbers: list[int], memory: Memory) -> None:
        self.code, self.labels = parse(launch.sass)
        self.memory = memory
        self.threads = np.arange(len(numbers) * -(-launch.threads // WARP) * WARP)
        block, thread = np.divmod(self.threads, self.threads.size // len(numbers))
        z, y, x = np.unravel_index(np.array(numbers)[block], launch.grid[::-1])
        self.zero = np.zeros_like(self.threads)
        self.registers = {"SR_TID.X": thread, "SR_LANEID": thread % WARP}
        self.registers |= {"SR_CTAID.X": x, "SR_CTAID.Y": y, "SR_CTAID.Z": z}
        self.shared = np.zeros(len(numbers) * SHARED_BYTES, np.uint8)
        self.shared_start = block * SHARED_BYTES
        sizes = np.array([launch.threads, 1, 1, *launch.grid], np.uint32).tobytes()
        constants = sizes.ljust(FIRST_PARAMETER, b"\0") + launch.parameters + bytes(8)
        self.constants = np.frombuffer(constants, np.uint32, len(constants) // 4).astype(np.int64)
        self.active = thread < launch.threads

    def run(self) -> Counter[str]:
        """How often a warp issued each instruction, whether or not its guard held."""
        issued: Counter[str] = Counter()
        waiting = {0: self.active}
        while waiting:
            place = min(waiting, key=lambda at: self.urgency(at, waiting[at]))
            here, step = waiting.pop(place), self.code[place]
            issued[step.name] += int(here.reshape(-1, WARP).any(axis=1).sum())
            self.active = here if step.guard == "PT" else here & self.truth(step.guard)
            if step.name in ("BRA", "CALL", "RET", "EXIT"):
                moves = self.jump(step)
                moves.append((place + 1, here & ~self.active))
            else:
                moves = [(place + 1, here)]
                if step.name not in COUNTED_ONLY and self.active.any():
                    self.execute(step)
            for target, threads in moves:
                if threads.any():
                    waiting[target] = waiting[target] | threads if target in waiting else threads
        return issued

    def urgency(self, place: int, threads: Lanes) -> tuple[int, int, int]:
        """Threads wait at a meeting point for all that can still run. Inner ones open first."""
        if self.code[place].name not in MEETING_POINTS:
            return 0, 0, place
        return 1, -sum(self.word(f"B{number}")[threads].max() for number in range(16)), place

    def jump(self, step: Instruction) -> list[tuple[int, Lanes]]:
        """Where the threads go that leave. They stay in `active`."""
        if step.name == "EXIT":
            return []
        if step.name == "RET":
            places = self.word(step.operands[0]) // 16
            return [(at, self.active & (places == at)) for at in np.unique(places[self.active])]
        if "DIV" in step.modifiers:  # taken by a warp that has not met again
            self.active = self.truth("!PT")
        elif is_predicate(step.operands[0]):
            self.active = self.active & self.truth(step.operands[0])
        return [(self.labels[step.operands[-1][2:-1]], self.active)]

    def execute(self, step: Instruction) -> None:
        # An instruction of the uniform data path means what it does without its U.
        meaning = getattr(self, "run_" + step.name.removeprefix("U").lower(), None)
        if meaning is None:
            raise NotImplementedError(f"the instruction {step.name} is not known")
        with np.errstate(all="ignore"):
            meaning(step.modifiers, *step.operands)

    # Operands.

    def word(self, operand: str, part: int = 0) -> Lanes:
        """A negated word is ~x + 1, with its carry."""
        if "0x" in operand[:3]:
            return self.zero + (int(operand, 16) >> 32 * part & 0xFFFFFFFF)
        if operand[0] in "-~":
            return (self.word(operand[1:], part) ^ 0xFFFFFFFF) + (operand[0] == "-")
        if operand.startswith("c[0x0]"):
            return self.constants[self.address(operand) // 4 + part]
        if operand.startswith("c["):
            raise NotImplementedError(f"the bank of {operand} is not known")
        return self.registers.get(self.register(operand, part), self.zero)

    @staticmethod
    def register(first: str, part: int) -> str:
        kind = first.rstrip("0123456789")
        return first if part == 0 or kind == first else f"{kind}{int(first[len(kind) :]) + part}"

    def pair(self, operand: str) -> Lanes:
        return self.word(operand) | self.word(operand, 1) << 32

    def integer(self, operand: str, modifiers: list[str]) -> Lanes:
        word = self.word(operand) & 0xFFFFFFFF
        return word if "U32" in modifiers else signed(word)

    def real(self, operand: str, dtype: type = np.float32, half: int = 0) -> Lanes:
        """In f64, which holds the product of two f32."""
        if operand[0] == "-":
            return -self.real(operand[1:], dtype, half)
        if operand[0] == "|":
            return abs(self.real(operand.replace("|", ""), dtype, half))
        if operand[0] not in "RUc":
            return self.zero + float(operand.replace("QNAN", "NAN"))
        name, _, halves = operand.partition(".")
        bits = self.pair(name) if dtype is np.float64 else self.word(name)
        bits = bits >> 16 * (int(halves[1 + 3 * half]) if halves else half)
        return bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype).astype(np.float64)

    def truth(self, operand: str) -> Lanes:
        if operand[0] == "!":
            return ~self.truth(operand[1:])
        return self.zero == 0 if operand[-1] == "T" else self.word(operand) != 0

    def address(self, operand: str) -> Lanes:
        terms = operand[operand.rindex("[") + 1 : -1].split("+")
        return sum(
            self.pair(term[:-3]) if term.endswith(".64") else signed(self.word(term))
            for term in terms
        )

    def put(self, target: str, value: Lanes, parts: int = 1) -> None:
        if target[-1] in "ZT":
            return
        for part in range(parts):
            name = self.register(target, part)
            word = np.asarray(value, np.int64) >> 32 * part & 0xFFFFFFFF
            self.registers[name] = np.where(self.active, word, self.registers.get(name, self.zero))

    def put_real(self, target: str, value: Lanes, modifiers: list[str]) -> None:
        rounded = value.astype(np.float32)
        ends = {"RM": -np.inf, "RP": np.inf, "RZ": 0.0}
        for end in (ends[name] for name in modifiers if name in ends):
            went_away = (rounded - value) * (value if end == 0 else -end) > 0
            rounded = np.where(went_away, np.nextafter(rounded, np.float32(end)), rounded)
        if "SAT" in modifiers:
            rounded = np.fmin(np.fmax(rounded, 0), 1)
        if "FTZ" in modifiers:
            rounded = rounded * (abs(rounded) >= 2.0**-126)
        self.put(target, float_bits(rounded))

    def put_truths(self, modifiers, holds: Lanes, target: str, opposite: str, other: str) -> None:
        join, with_other = next(JOINS[m] for m in modifiers if m in JOINS), self.truth(other)
        self.put(target, join(holds, with_other))
        self.put(opposite, join(~holds, with_other))

    def put_sum(self, target: str, operands: tuple[str, ...], terms: Callable[..., Lanes]) -> None:
        """Predicates before the words take the carries, and those after them give carries."""
        words = [operand for operand in operands if not is_predicate(operand)]
        first = operands.index(words[0])
        total = terms(*words) + sum(map(self.truth, operands[first + len(words) :]), self.zero)
        self.put(target, total)
        for number, carry in enumerate(operands[:first]):
            self.put(carry, total >> 32 > number)

    # Moves.

    def run_mov(self, modifiers, target, source):
        self.put(target, self.word(source))

    run_s2r = run_s2ur = run_r2ur = run_mov

    def run_cs2r(self, modifiers, target, source):
        self.put(target, self.zero, 1 if "32" in modifiers else 2)

    def run_sel(self, modifiers, target, a, b, mask):
        self.put(target, np.where(self.truth(mask), self.word(a), self.word(b)))

    def run_prmt(self, modifiers, target, low, choices, high):
        both, result = self.word(low) | self.word(high) << 32, 0
        for place in range(4):
            choice = self.word(choices) >> 4 * place
            byte = both >> 8 * (choice & 7) & 0xFF
            result |= np.where(choice & 8, (byte >> 7) * 0xFF, byte) << 8 * place
        self.put(target, result)

    def run_p2r(self, modifiers, target, _, rest, mask):
        bits = sum(self.word(f"P{number}") << number for number in range(7))
        self.put(target, bits & self.word(mask) | self.word(rest) & ~self.word(mask))

    def run_r2p(self, modifiers, _, source, mask):
        name, _, byte = source.partition(".B")
        for number in range(7):
            if int(mask, 16) >> number & 1:
                self.put(f"P{number}", self.word(name) >> 8 * int(byte or 0) + number & 1)

    # Integers.

    def run_iadd3(self, modifiers, target, *operands):
        self.put_sum(target, operands, lambda *words: sum(map(self.word, words)))

    run_viadd = run_iadd3

    def run_imad(self, modifiers, target, *operands):
        if "WIDE" not in modifiers and "HI" not in modifiers:
            word = self.word
            self.put_sum(target, operands, lambda a, b, c: word(a) * word(b) + word(c))
            return
        carries = operands[:1] if is_predicate(operands[0]) else ()
        a, b, c, *carried = operands[len(carries) :]
        product = self.integer(a, modifiers) * self.integer(b, modifiers)
        total = product + self.pair(c) + sum(map(self.truth, carried))
        self.put(target, *((total >> 32, 1) if "HI" in modifiers else (total, 2)))
        for carry in carries:
            self.put(carry, total.astype(np.uint64) < product.astype(np.uint64))

    def run_lea(self, modifiers, target, *operands):
        def terms(low, addend, *rest):
            both = self.word(low) & 0xFFFFFFFF
            if "HI" in modifiers:
                both = signed(both) if "SX32" in modifiers else both | self.word(rest[0]) << 32
            shifted = both << int(rest[-1], 16) >> (32 if "HI" in modifiers else 0)
            return (shifted & 0xFFFFFFFF) + self.word(addend)

        self.put_sum(target, operands, terms)

    def run_shf(self, modifiers, target, low, count, high):
        both, most = (
            self.word(low) | self.word(high) << 32,
            int(modifiers[-1 - ("HI" in modifiers)][1:]),
        )
        by = self.word(count) % most if "W" in modifiers else np.minimum(self.word(count), most)
        if "L" in modifiers:
            shifted = both << by
        elif f"S{most}" in modifiers:
            shifted = both >> by
        else:
            shifted = (both.astype(np.uint64) >> by.astype(np.uint64)).astype(np.int64)
        self.put(target, shifted >> 32 if "HI" in modifiers else shifted)

    def run_lop3(self, modifiers, *operands):
        *nonzero, target, a, b, c, table, _ = operands
        result = lookup(int(table, 16), self.word(a), self.word(b), self.word(c)) & 0xFFFFFFFF
        self.put(target, result)
        for predicate in nonzero:
            self.put(predicate, result != 0)

    def run_plop3(self, modifiers, target, _, a, b, c, table, other_table):
        self.put(target, lookup(int(table, 16), self.truth(a), self.truth(b), self.truth(c)))

    def run_isetp(self, modifiers, target, opposite, a, b, other, of_low_words=None):
        x, y = self.integer(a, modifiers), self.integer(b, modifiers)
        holds = RELATIONS[modifiers[0]](x, y)
        if of_low_words:
            holds = np.where(x == y, self.truth(of_low_words), holds)
        self.put_truths(modifiers, holds, target, opposite, other)

    def put_extreme(self, target: str, values: list[Lanes], is_min: str) -> None:
        self.put(target, np.where(self.truth(is_min), np.min(values, 0), np.max(values, 0)))

    def run_vimnmx(self, modifiers, target, *operands):
        self.put_extreme(target, [self.integer(x, modifiers) for x in operands[:-1]], operands[-1])

    run_vimnmx3 = run_vimnmx

    def run_viaddmnmx(self, modifiers, target, a, b, c, is_min):
        total = (self.word(a) + self.word(b)) & 0xFFFFFFFF
        values = [total if "U32" in modifiers else signed(total), self.integer(c, modifiers)]
        self.put_extreme(target, values, is_min)

    # Floats. A fused product is rounded twice, which seldom shows.

    def run_fadd(self, modifiers, target, a, b):
        self.put_real(target, self.real(a) + self.real(b), modifiers)

    def run_fmul(self, modifiers, target, a, b):
        scales = {"D2": 0.5, "D4": 0.25, "D8": 0.125, "M2": 2, "M4": 4, "M8": 8}
        scale = prod(scales.get(name, 1) for name in modifiers)
        self.put_real(target, self.real(a) * self.real(b) * scale, modifiers)

    def run_ffma(self, modifiers, target, a, b, c):
        self.put_real(target, self.real(a) * self.real(b) + self.real(c), modifiers)

    def run_fmnmx(self, modifiers, target, a, b, is_min):
        least, most = (np.minimum, np.maximum) if "NAN" in modifiers else (np.fmin, np.fmax)
        x, y = self.real(a), self.real(b)
        self.put_real(target, np.where(self.truth(is_min), least(x, y), most(x, y)), [])

    def run_fsel(self, modifiers, target, a, b, mask):
        self.put_real(target, np.where(self.truth(mask), self.real(a), self.real(b)), [])

    def compare_reals(self, relation: str, a: str, b: str) -> Lanes:
        x, y = self.real(a), self.real(b)
        unordered = np.isnan(x) | np.isnan(y)
        if relation in ("NAN", "NUM"):
            return unordered == (relation == "NAN")
        return np.where(unordered, relation.endswith("U"), RELATIONS[relation[:2]](x, y))

    def run_fsetp(self, modifiers, target, opposite, a, b, other):
        self.put_truths(modifiers, self.compare_reals(modifiers[0], a, b), target, opposite, other)

    def run_fset(self, modifiers, target, a, b, other):
        holds = JOINS[modifiers[2]](self.compare_reals(modifiers[1], a, b), self.truth(other))
        self.put_real(target, holds * 1.0, [])

    def run_fchk(self, modifiers, target, a, b):
        """Whether a division needs its slow path. The true limits are not published."""
        x, y = self.real(a), self.real(b)
        self.put(target, ~(np.max(abs(np.log2(np.abs([x, y, x / y]))), axis=0) < 100))

    def run_mufu(self, modifiers, target, source):
        functions = {"RCP": np.reciprocal, "RSQ": lambda x: x**-0.5, "EX2": np.exp2}
        x = self.real(source)
        self.put_real(target, functions[modifiers[0]](x * (abs(x) >= 2.0**-126)), ["FTZ"])

    def rounded_to_whole(self, modifiers: list[str], source: str) -> Lanes:
        return next((ROUNDINGS[m] for m in modifiers if m in ROUNDINGS), np.rint)(self.real(source))

    def run_frnd(self, modifiers, target, source):
        self.put_real(target, self.rounded_to_whole(modifiers, source), [])

    def run_i2f(self, modifiers, target, source):
        name, _, byte = source.partition(".B")
        kind = next((m for m in modifiers if m[0] in "SU"), "S32")
        bits = self.pair(name) if kind[1:] == "64" else self.word(name) >> 8 * int(byte or 0)
        value = bits.astype(f"{'i' if kind[0] == 'S' else 'u'}{int(kind[1:]) // 8}")
        self.put_real(target, value.astype(np.float64), modifiers)

    run_i2fp = run_i2f

    def run_f2fp(self, modifiers, target, high, low):
        def narrowed(operand: str) -> Lanes:
            if modifiers[0] == "F16":
                return float_bits(self.real(operand), np.float16)
            bits = float_bits(self.real(operand))
            return bits + 0x7FFF + (bits >> 16 & 1) >> 16

        self.put(target, narrowed(high) << 16 | narrowed(low))

    def run_hadd2(self, modifiers, target, a, b):
        if modifiers != ["F32"]:
            raise NotImplementedError("HADD2 is known only as a conversion")
        self.put_real(target, self.real(a, np.float16) + self.real(b, np.float16), [])

    def run_hfma2(self, modifiers, target, a, b, high, low):
        """As ptxas uses it, to load a constant."""
        halves = [float_bits(self.real(half), np.float16) for half in (high, low)]
        self.put(target, halves[0] << 16 | halves[1])

    # Memory, and the threads of a warp.

    def run_ldc(self, modifiers, target, source):
        if "64" in modifiers:
            self.put(target, self.pair(source), 2)
        else:
            self.put(
                target,
                self.narrowed(self.word(source) >> 8 * (self.address(source) % 4), modifiers),
            )

    @staticmethod
    def width(modifiers: list[str]) -> int:
        widths = (re.fullmatch(r"[US]?(\d+)", name) for name in modifiers)
        return next((int(found[1]) // 8 for found in widths if found), 4)

    def narrowed(self, word: Lanes, modifiers: list[str]) -> Lanes:
        is_signed = "S8" in modifiers or "S16" in modifiers
        return word.astype(f"{'i' if is_signed else 'u'}{min(self.width(modifiers), 4)}")

    def places(self, modifiers: list[str], operand: str) -> tuple[NDArray, Lanes]:
        """Memory as units of at most a word, and the units of each active thread."""
        addresses, width = self.address(operand), self.width(modifiers)
        if operand.startswith("desc"):
            data, offsets = self.memory.find(addresses[self.active])
        else:
            data, offsets = self.shared, (self.shared_start + addresses % SHARED_BYTES)[self.active]
        unit = min(width, 4)
        units = data[: data.size // unit * unit].view(f"u{unit}")
        return units, offsets // unit + np.arange(width // unit)[:, None]

    def run_ldg(self, modifiers, target, source):
        units, places = self.places(modifiers, source)
        for part, values in enumerate(units[places]):
            word = self.zero.copy()
            word[self.active] = self.narrowed(values, modifiers)
            self.put(self.register(target, part), word)

    def run_stg(self, modifiers, target, source):
        units, places = self.places(modifiers, target)
        for part, place in enumerate(places):
            units[place] = self.word(source, part)[self.active]

    run_lds, run_sts = run_ldg, run_stg

    def run_shfl(self, modifiers, _, target, source, lane, limits):
        other = self.word(lane) % WARP
        first = {"BFLY": self.threads, "IDX": self.threads // WARP * WARP}[modifiers[0]]
        self.put(target, self.word(source)[first ^ other])

    def run_vote(self, modifiers, *operands):
        *ballot, target, source = operands
        votes = (self.truth(source) & self.active).reshape(-1, WARP)
        everyone = (votes == self.active.reshape(-1, WARP)).all(1)
        self.put(target, {"ANY": votes.any(1), "ALL": everyone}[modifiers[0]].repeat(WARP))
        for register in ballot:
            self.put(register, (votes << np.arange(WARP)).sum(1).repeat(WARP))

    def run_bar(self, modifiers, *operands):
        """`run` has already made the threads wait."""

    run_warpsync = run_bar

    def run_bssy(self, modifiers, barrier, _):
        self.put(barrier, 1)

    def run_bsync(self, modifiers, barrier):
        self.put(barrier, 0)

    run_break = run_bsync


def count_instructions(launch: Launch, memory: Memory, most_threads: int) -> Counter[str]:
    """What all the launch's warps issue, from the blocks of about that many threads."""
    blocks = prod(launch.grid)
    sample = np.random.default_rng(0).permutation(blocks)[: max(1, most_threads // launch.threads)]
    issued = Blocks(launch, list(sample), memory).run()
    return Counter({name: count * blocks // sample.size for name, count in issued.items()})
