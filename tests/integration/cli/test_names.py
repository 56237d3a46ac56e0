"""Whatever a graph and its operands are called, each back end gives the same result."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from test_export import LANGUAGES, STRICT, run_program

HOSTILE = [
    b"a\n#error injected\n",
    b"*/ injected /*",
    b"ends with \\",
    b"trigraph ??/",
    b'") injected; @llvm.trap %0 !dbg',
    b"zero\0injected",
    b"latin \xf6 \xff\xfe",
    b"</script><injected>",
    b"../../$_ {} {0} %s",
    b"",
    *b"complex noreturn errno linux NULL int this __global__ threadIdx _Pragma".split(),
    *b"options n0 size_t va x x x_2 X t1 sum3 formula load f32 exp".split(),
]
ALL_AT_ONCE = b"".join(HOSTILE[:9]) + b"\\"


def quoted(name):
    return '"' + "".join(f"\\x{byte:02x}" for byte in name) + '"'


def write_sum(title, inputs, vars_, last="neg %total"):
    """`last` is applied to the sum of the inputs and Vars."""
    lines = ["tiledag 1", f"graph {quoted(title)}", "%s0: f32 = constant 0"]
    leaves = [("input", *each) for each in enumerate(inputs)]
    leaves += [("var", *each) for each in enumerate(vars_)]
    for i, (kind, number, name) in enumerate(leaves):
        lines.append(f"{kind} {number} {quoted(name)} f32")
        if kind == "var":
            lines.append(f"rule within 0 9 {quoted(name)} {quoted(name)}")
        lines += [f"%{i}: f32 = {kind} {number}", f"%s{i + 1}: f32 = add %s{i}, %{i}"]
    lines += [f"%y: f32 = {last.replace('%total', f'%s{len(leaves)}')}"]
    Path("op.tdg").write_text("\n".join([*lines, f"output 0 {quoted(title)} %y", "end"]))
    return [f"--set={number}=1" for number in range(len(vars_))]


X = np.arange(4 * 36, dtype=np.float32).reshape(1, 4, 36) % 5
FORMS = {
    "neg %total": np.negative,
    "reduce_sum.drop %total [-1]": lambda total: total.sum(-1),
    "node max_pool.out %total spatial_rank=[2] index_bits=[32] kernel_size=[2] stride=[2] "
    "padding=[0] dilation=[1]": lambda total: total.reshape(1, 2, 2, 18, 2).max((2, 4)),
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("last", FORMS, ids=["elementwise", "reduction", "node"])
def test_hostile_names_change_no_result(tiledag, device, last):
    if device == "cuda":
        tiledag.use_simulated_gpu()
    inputs = HOSTILE[:12]
    words = [*write_sum(ALL_AT_ONCE, inputs, HOSTILE, last), "--device", device]
    y = tiledag.on_arrays("op.tdg", *[X] * len(inputs), words=words)
    np.testing.assert_array_equal(y, FORMS[last](X * len(inputs) + len(HOSTILE)))


@pytest.mark.parametrize("last", FORMS, ids=["elementwise", "reduction", "node"])
def test_a_kernels_own_words_may_be_names(tiledag, last):
    tiledag.use_simulated_gpu()
    write_sum(b"own", [b"x"], [b"v"], last)
    code = re.sub("//.*", "", tiledag("emit", "cuda", "op.tdg", "f32:1x4x36"))
    words = sorted(set(re.findall(rb"\b[a-z]\w*", code.encode())))
    # A name is also used with these endings.
    stems = {
        word.rpartition(b"_")[0] for word in words if word.endswith((b"_arg", b"_ptr", b"_lanes"))
    }
    for start in range(0, len(words), 256):
        names = words[start : start + 256]
        settings = write_sum(b"own", sorted(stems), names, last)
        y = tiledag.on_arrays("op.tdg", *[X] * len(stems), words=[*settings, "--device", "cuda"])
        np.testing.assert_array_equal(y, FORMS[last](X * len(stems) + len(names)))


def test_no_name_starts_a_line_of_generated_code(tiledag):
    tiledag.skip_without("LLVM")
    write_sum(ALL_AT_ONCE, HOSTILE[:9], HOSTILE)
    for stage in ("graph", "llvm", "assembly", "cuda"):
        done = tiledag.start("emit", stage, "op.tdg", *["f32:64"] * 9)
        assert done.returncode == 0, done.stderr
        assert not re.search(rb"^\s*#error|\x00|\\$", done.stdout, re.MULTILINE), stage


@pytest.mark.parametrize("title", [ALL_AT_ONCE, b"stdint", b"options", b"x_t"], ids=range(4))
def test_an_export_compiles_beside_the_macros_of_c(tiledag, title):
    tiledag.skip_without("LLVM")
    write_sum(title, [b"x"], HOSTILE)
    header = Path(tiledag("export", "op.tdg", "f32:4", "-o", "out").split()[0])
    assert header.parent == Path("out")
    call = f"tiledag_{header.stem}(&x, &y, {'1, ' * len(HOSTILE)}1, NULL)"
    body = f'float x = 5, y = 0; {call}; printf("%g", y);'
    printed = run_program(["complex.h", "stdnoreturn.h", "errno.h", header], body)
    assert printed == [str(-5 - len(HOSTILE))]
    subprocess.run([*LANGUAGES["c99"], *STRICT, "-Iout", "-fsyntax-only", "main.c"], check=True)


@pytest.mark.parametrize("name", ["../f", "f(); g", "int", "main", "memcpy", "int64_t", "stdlib"])
def test_an_export_is_refused_a_name_that_c_cannot_have(tiledag, name):
    assert f"'{name}'" in tiledag.refusal("export", "neg", "f32:4", "-o", "out", "--name", name)


@pytest.mark.parametrize("file", ["-fplugin=x.h", "@list.h", "$(touch made); `touch made` '??/.h"])
def test_a_headers_name_is_one_word_of_the_compilers_command(tiledag, tmp_path, file):
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/words\nexit 1\n')
    compiler.chmod(0o700)
    tiledag.environment["CXX"] = str(compiler)
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).touch()
    assert "cannot compile" in tiledag.refusal("explain", "--", f"{file}:Op")
    assert f"\n-include\n./{file}\n" in (tmp_path / "words").read_text()


@pytest.mark.parametrize("type_", ["A; int x", "A\n#error", "A /*", "A\\", 'A<"x">', "A <% %>"])
def test_a_type_cannot_hold_a_statement(tiledag, type_):
    Path("op.h").touch()
    assert "is not the name of a type" in tiledag.refusal("explain", f"op.h:{type_}")
