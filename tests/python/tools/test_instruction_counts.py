"""The counter of SASS instructions, and the counts that it finds."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[3] / "tools/gpu_check/bench"))

import instructions
import sass

import workloads
from workloads import Input, Workload

TOLERANCES = {torch.float32: 2e-6, torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.int64: 0}

# A thread loops as often as its number's low two bits say, plus a parameter. Then it calls a
# routine of three instructions if its element of a tensor is negative.
LISTING = """
        /*0000*/                   S2R R0, SR_TID.X ;
        /*0010*/                   LDC.64 R2, c[0x0][0x210] ;
        /*0020*/                   IMAD.WIDE R2, R0, 0x4, R2 ;
        /*0030*/                   LOP3.LUT R0, R0, 0x3, RZ, 0xc0, !PT ;
        /*0040*/                   IADD3 R0, R0, c[0x0][0x218], RZ ;
.L_x_0:
        /*0050*/                   VIADD R0, R0, 0xffffffff ;
        /*0060*/                   ISETP.GT.AND P0, PT, R0, RZ, PT ;
        /*0070*/               @P0 BRA `(.L_x_0) ;
        /*0080*/                   LDG.E R4, desc[UR4][R2.64] ;
        /*0090*/                   FSETP.GEU.AND P0, PT, R4, RZ, PT ;
        /*00a0*/                   BSSY B0, `(.L_x_2) ;
        /*00b0*/               @P0 BRA `(.L_x_1) ;
        /*00c0*/                   MOV R6, 0xe0 ;
        /*00d0*/                   CALL.REL.NOINC `(slow) ;
.L_x_1:
        /*00e0*/                   BSYNC B0 ;
.L_x_2:
        /*00f0*/                   EXIT ;
slow:
        /*0100*/                   BSSY B1, `(.L_x_3) ;
        /*0110*/                   BSYNC B1 ;
.L_x_3:
        /*0120*/                   RET.REL.NODEC R6 `(kernel) ;
"""


def issued(listing, trips, negative_places):
    """By 1,000 blocks of two warps."""
    memory = sass.Memory()
    values = np.ones(64, np.float32)
    values[negative_places] = -1
    parameters = np.array([memory.add(values.view(np.uint8)), trips], np.uint64).tobytes()
    return sass.count_instructions(sass.Launch(listing, (1000, 1, 1), 64, parameters), memory, 256)


@pytest.mark.parametrize("trips", [1, 50])
def test_a_warp_loops_as_long_as_its_slowest_thread(trips):
    counts = issued(LISTING, trips, [])
    assert counts["VIADD"] == 2000 * (trips + 3)
    assert counts.total() == 2000 * (11 + 3 * (trips + 3))


def test_a_rare_path_counts_only_in_the_warps_that_take_it():
    extra = issued(LISTING, 1, [3, 9]) - issued(LISTING, 1, [])
    assert extra == {"MOV": 1000, "CALL": 1000, "BSSY": 1000, "BSYNC": 1000, "RET": 1000}


def test_an_unknown_instruction_is_an_error():
    with pytest.raises(NotImplementedError, match="WHATEVER"):
        issued(LISTING.replace("VIADD", "WHATEVER"), 1, [])


@pytest.fixture
def simulated(build, cuda):
    if os.environ.get("TILEDAG_CUDA_DRIVER") != str(build / instructions.SIMULATOR):
        pytest.skip("the counter takes its launches from the simulator")
    try:
        instructions.find_tools(build)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    return build


@pytest.mark.parametrize(
    "workload",
    [
        Workload(workloads.softmax, [Input(torch.float32, (3, 40_001))]),
        Workload(workloads.softmax, [Input(torch.bfloat16, (50, 197))]),
        Workload(
            workloads.rms_norm, [Input(torch.float16, (9, 512)), Input(torch.float16, (512,))]
        ),
        Workload(workloads.max_pool2d, [Input(torch.float32, (2, 3, 16, 16))]),
    ],
    ids=lambda workload: workload.name,
)
def test_the_sass_that_it_runs_gives_the_right_results(simulated, workload):
    torch.manual_seed(0)
    inputs = [each.random("cpu") for each in workload.inputs]
    outputs = [torch.zeros_like(result) for result in workload.formula(*inputs)]
    instructions.run_sample(workload, inputs + outputs, simulated, threads=1 << 20)
    for output, exact in zip(outputs, workload.formula(*(x.double() for x in inputs)), strict=True):
        torch.testing.assert_close(
            output, exact.to(output.dtype), atol=0, rtol=TOLERANCES[output.dtype]
        )


@pytest.mark.parametrize(
    "name",
    [
        "bias_gelu bf16",
        "bias_gelu_grad",
        "max_pool2d_grad",
        "softmax bf16 [4096,50257]",
        "logsumexp bf16 [1024,131072]",
    ],
)
def test_the_busiest_memory_bound_workloads_issue_under_9_instructions_a_byte(simulated, name):
    (workload,) = (each for each in workloads.workloads(small=False) if each.name.startswith(name))
    assert 4 < sum(instructions.count_for_each_byte(workload, simulated).values()) < 9
