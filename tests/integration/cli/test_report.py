"""The page of `explain --html`: its text, and what it does in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import pytest

import graphs
from graphs import OP

STAGES = ["llvm", "assembly", "cuda", "ptx", "sass"]


def page_of(tiledag, *words):
    assert tiledag("explain", *words, "--html", "report.html") == ""
    return Path("report.html").read_text()


def listing(page, stage):
    """Each line, with its origin or None."""
    text = page.split(f'<div class="listing" id="{stage}">')[1].split("</div>")[0]
    lines = re.findall(r'<span(?: data-n="(\d+)"| class="quiet")?>(.*?)\n</span>', text)
    return [(int(origin) if origin else None, html.unescape(line)) for origin, line in lines]


def lines_of(page, stage, origin):
    return [line for found, line in listing(page, stage) if found == origin]


def root_minus_bias(name="f", x="x"):
    lines = [f'graph "{name}"', f'input 0 "{x}" f32', 'input 1 "bias" f32', "%0: f32 = input 0"]
    lines += ["%1: f32 = input 1", "%2: f32 = sqrt %0", "%3: f32 = neg %1", "%4: f32 = neg %3"]
    lines += ["%5: f32 = sub %2, %4", 'output 0 "y" %5']
    Path("op.tdg").write_text("\n".join(["tiledag 1", *lines, "end\n"]))
    return "op.tdg", "f32:64x256", "f32:256"


def in_browser(script):
    """The value of a script that runs at the end of report.html, and the page's errors."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    catch = "<script>const errors = []; onerror = text => errors.push(text)</script>"
    probe = f"""<script>const value = (() => {{ {script} }})();
        document.body.textContent = encodeURIComponent(JSON.stringify([value, errors]))</script>"""
    page = Path("report.html").read_text()
    Path("probe.html").write_text(
        page.replace("<body>", "<body>" + catch).replace("</body>", probe + "</body>")
    )
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)  # root cannot have one
    options += ["--user-data-dir=profile", "--window-size=1400,900", "--dump-dom"]
    url = Path("probe.html").resolve().as_uri()
    done = subprocess.run([chromium, *options, url], capture_output=True, text=True, timeout=120)
    found = re.search(r"<body>(%5B[^<\s]*)", done.stdout)
    assert found, done.stderr
    value, errors = json.loads(unquote(found[1]))
    assert errors == []
    return value


def test_the_listings_are_emits_and_each_node_has_its_instructions(tiledag):
    tiledag.skip_without("LLVM", "NVRTC", "nvdisasm")
    call = root_minus_bias()
    page = page_of(tiledag, *call, "--target", "cpu:x86-64-v3")
    roots = ["llvm.sqrt", "vsqrtps", "__fsqrt_rn", "sqrt.rn.f32", "MUFU.RSQ"]
    differences = ["fsub", "vsubps", "__fsub_rn", "sub.rn.f32", "FADD"]
    stores = ["store <", "vmovups", "store<16>(", "st.global", "STG"]
    for stage, root, difference, store in zip(STAGES, roots, differences, stores, strict=True):
        target = "cpu:x86-64-v3" if stage in STAGES[:2] else "sm_90"
        emitted = tiledag("emit", stage, *call, "--target", target)
        assert [line for _, line in listing(page, stage)] == emitted.splitlines()
        for origin, word, other in [
            (2, root, difference),
            (5, difference, root),
            (20000, store, root),
        ]:
            text = "\n".join(lines_of(page, stage, origin))
            assert word in text, (stage, origin)
            assert other not in text or other == "FADD", (stage, origin)
        assert lines_of(page, stage, 3) == lines_of(page, stage, 4) == []
    assert page.count("<td>simplified away") == 4
    assert "not a measurement" in page
    assert not re.search(r"(src|href)=|url\(|@import", page)


def test_every_step_is_shown_and_a_hand_written_node_has_lines(tiledag):
    tiledag.skip_without("LLVM")
    tiledag.environment["TILEDAG_NVRTC"] = "/nonexistent"
    page = page_of(tiledag, graphs.total(), "f32:10000000")
    assert page.count("<small>kernel 2 of 2") == 2
    assert page.count('class="tiles"') == page.count('class="roofline"') == 4
    assert "It moves <b>40 MB</b> and does about <b>10 Mop</b>" in page

    page = page_of(tiledag, "matmul", "f32:100x200", "f32:200x500")
    assert "does about <b>10 Mop</b>" in page
    assert page.count('class="tiles"') == 2
    assert any("fma" in line or "fmuladd" in line for line in lines_of(page, "llvm", 2))


def test_a_missing_compiler_leaves_a_note(tiledag):
    tiledag.environment["TILEDAG_NVRTC"] = "/nonexistent"
    page = page_of(tiledag, OP, "f32:8", "f32:8", "--target", "sm_80")
    assert page.count('<p class="note">cannot load the NVRTC') == 2
    assert listing(page, "cuda")
    assert "no kernel runs" in page_of(tiledag, OP, "f32:0", "f32:0")


def test_a_refused_report_leaves_the_old_one(tiledag):
    Path("report.html").write_text("old")
    assert "broadcast" in tiledag.refusal("explain", OP, "f32:2", "f32:3", "--html", "report.html")
    assert "excludes" in tiledag.refusal("explain", OP, "f32:", "f32:", "--html", "a", "--json")


def test_choosing_marks_lines_and_names_stay_text(tiledag):
    tiledag.environment["TILEDAG_NVRTC"] = "/nonexistent"
    name = "</title></script><img src=x onerror=errors.push(1)>&amp;"
    page = page_of(tiledag, *root_minus_bias(name, "\\xff<i>\\x00\\\"'"), "--target", "sm_90")
    seen = in_browser("""
        const click = element => element.dispatchEvent(new MouseEvent("click", {bubbles: true}));
        const shown = selector => all(selector).filter(each => each.getClientRects().length);
        const labels = () => all(".node.on text:not(.type)").map(each => each.textContent);
        const seen = {title: document.querySelector("h1").textContent, tags: all("img, i").length};
        click(document.querySelector('.node[data-n="2"] rect'));
        seen.marked = shown("pre .on").map(line => line.textContent.trimEnd());
        seen.color = getComputedStyle(shown("pre .on")[0]).backgroundColor;
        const place = shown("pre .on")[0].getBoundingClientRect();
        seen.is_in_view = place.top > 0 && place.bottom < innerHeight;
        seen.count = document.querySelector("[data-stage=cuda] b").textContent;
        click(shown('pre [data-n="0"]')[0]);
        seen.input = labels();
        click(document.querySelector("[data-stage=llvm]"));
        seen.panes = shown(".listing, .plan").map(each => each.id);
        document.dispatchEvent(new KeyboardEvent("keydown", {key: "Escape"}));
        seen.left = all(".on").length;
        return seen;""")
    assert seen == {
        "title": name,
        "tags": 0,
        "marked": lines_of(page, "cuda", 2),
        "color": "rgb(255, 233, 168)",
        "is_in_view": True,
        "count": "1",
        "input": ["\ufffd<i>\ufffd\"'"],
        "panes": ["llvm", "cpu"],
        "left": 0,
    }


def test_thousands_of_nodes_do_not_overlap_and_flow_down(tiledag):
    count = 3000
    sources = {i: (max(i - 1 - i * 7 % 13, 0), i // 2) for i in range(1, count)}
    lines = [f"%{i}: i32 = add %{a}, %{b}" for i, (a, b) in sources.items()]
    outputs = [f'output {i} "y" %{count - 1 - i}' for i in range(20)]
    op = graphs.write("big", 'input 0 "x" i32', "%0: i32 = input 0", *lines, *outputs)
    page = page_of(tiledag, op, "i32:0")
    pattern = r'data-n="(\d+)" transform="translate\((\d+) (\d+)\)">.*? width="(\d+)"'
    boxes = sorted(
        (int(y), int(x), int(width), int(n)) for n, x, y, width in re.findall(pattern, page)
    )
    assert len(boxes) > 1000
    for (y, x, width, _), (next_y, next_x, next_width, _) in pairwise(boxes):
        assert y < next_y or x + width / 2 < next_x - next_width / 2
    tops = {n: y for y, _, _, n in boxes}
    graph = tiledag("emit", "graph", op, "i32:0")
    for user, *operands in re.findall(r"%(\d+): i32 = add %(\d+), %(\d+)", graph):
        assert all(tops[int(operand)] < tops[int(user)] for operand in operands)
