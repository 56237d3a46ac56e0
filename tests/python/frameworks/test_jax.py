"""Operators and fused functions inside jax.jit, jax.grad and jax.vmap."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tiledag as td

jax = pytest.importorskip("jax")
jnp = jax.numpy


def gated(library, x, weight, scale):
    y = library.tanh(x) * weight * scale
    return y - y.mean(axis=-1, keepdims=True), y > 0


fused_gated = td.fuse(lambda x, weight, scale: gated(td, x, weight, scale))


def arrays():
    draw = np.random.default_rng(0).standard_normal
    return jnp.float32(draw((3, 5))), jnp.float32(draw(5))


def assert_near(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert_allclose(a, b, rtol=1e-5, atol=1e-5)


def test_under_jit_a_fused_function_is_one_custom_call():
    x, weight = arrays()
    expected = gated(jnp, x, weight, 0.5)
    for function in (fused_gated, lambda x, weight, _: fused_gated(x, weight, 0.5)):
        assert_near(jax.jit(function)(x, weight, 0.5), expected)
    text = jax.jit(fused_gated).lower(x, weight, 0.5).as_text()
    assert text.count("custom_call") == 1
    assert "callback" not in text


def test_operators_take_traced_numbers_and_any_layout():
    x, weight = arrays()

    @jax.jit
    def function(x, weight, slope):
        y = td.matmul(td.leaky_relu(x.T, slope), x.astype(jnp.bfloat16).astype(jnp.float32))
        return td.sum(y * weight, axis=0), td.neg(x.astype(jnp.bfloat16))

    y = jax.nn.leaky_relu(x.T, 0.25) @ x.astype(jnp.bfloat16).astype(jnp.float32)
    total, negated = function(x, weight, 0.25)
    assert_near(total, (y * weight).sum(0))
    assert (negated == -x.astype(jnp.bfloat16)).all()


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function])
def test_gradients_of_any_order_and_batches(wrap):
    def transformed(function):
        def loss(x, weight):
            return jnp.square(function(x, weight, 3.0)[0]).sum()

        second = jax.grad(lambda *args: jnp.sin(jax.grad(loss)(*args) / 9).sum(), 1)
        each = jax.vmap(jax.grad(loss, 1), (0, None))
        return [wrap(f)(*arrays()) for f in (jax.grad(loss, (0, 1)), second, each)]

    expected = transformed(lambda *args: gated(jnp, *args))
    for a, b in zip(*map(jax.tree.leaves, (transformed(fused_gated), expected)), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_a_traced_array_may_come_by_a_closure():
    x, weight = arrays()
    gradient = jax.jit(jax.grad(lambda weight: td.fuse(lambda x: td.sum(x * weight))(x)))
    assert_near(gradient(weight), x.sum(0))


def test_what_jax_cannot_hold_is_refused():
    x, _ = arrays()
    with pytest.raises(td.Error, match="give it a seed"):
        jax.jit(lambda x: td.dropout(x, 0.5))(x)
    assert_near(
        jax.jit(lambda x: td.dropout(x, 0.5, seed=2**63))(x), td.dropout(x, 0.5, seed=2**63)
    )
    with pytest.raises(td.Error, match="cannot be written in place"):
        jax.jit(lambda x: td.neg(x, out=x))(x)
    with pytest.raises(td.Error, match="is i64, which JAX would narrow"):
        jax.jit(td.argmax)(x)
    assert jax.jit(td.fuse(lambda x: td.cast(td.argmax(x), "i32")))(x) == x.argmax()


def test_a_bad_number_is_an_error_when_the_call_runs():
    function = jax.jit(lambda x, p: td.dropout(x, p, seed=1))
    with pytest.raises((ValueError, RuntimeError), match=r"between 0 and 1, but is -0\.5"):
        function(arrays()[0], -0.5).block_until_ready()


# Our struct, XLA's, and their members: one name, or ours and theirs.
LAYOUTS = """
    Extension Base type
    Version Api_Version major_version minor_version
    Metadata Metadata api_version traits
    MetadataExtension Metadata_Extension metadata
    Buffer Buffer data rank dims
    Buffers Args size args
    Buffers Rets size args:rets
    Text ByteSpan ptr len
    Array Array size data
    Attributes Attrs attrs
    NewFailure Error_Create_Args message errc
    StreamQuery Stream_Get_Args ctx stream
    DeviceQuery DeviceOrdinal_Get_Args ctx device_ordinal
    Api Api new_failure:XLA_FFI_Error_Create get_stream:XLA_FFI_Stream_Get
    Api Api get_device:XLA_FFI_DeviceOrdinal_Get
    CallFrame CallFrame extension_start api ctx args rets attrs
"""


def test_our_declarations_agree_with_xlas_header():
    lines = [
        '#include "xla/ffi/api/c_api.h"',
        "#include <tiledag/python/xla_ffi.h>",
        "using namespace tiledag::python::xla;",
        "static_assert(kMajorVersion == XLA_FFI_API_MAJOR && kMinorVersion <= XLA_FFI_API_MINOR);",
        "static_assert(kMetadataExtension == XLA_FFI_Extension_Metadata);",
        "static_assert(kInvalidArgument == XLA_FFI_Error_Code_INVALID_ARGUMENT);",
        "using XLA_FFI_Base = decltype(XLA_FFI_Metadata_Extension::extension_base);",
    ]
    for ours, theirs, *members in map(str.split, LAYOUTS.strip().splitlines()):
        for names in (member.split(":") for member in members):
            places = f"offsetof({ours}, {names[0]})", f"offsetof(XLA_FFI_{theirs}, {names[-1]})"
            lines.append(f"static_assert({' == '.join(places)});")
    folders = jax.ffi.include_dir(), Path(__file__).parents[3] / "src"
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    options = ["-std=c++20", "-fsyntax-only", "-xc++", *(f"-isystem{x}" for x in folders), "-"]
    done = subprocess.run(
        [*compiler, *options], input="\n".join(lines), text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
