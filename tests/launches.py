"""Small kernels in PTX, and the files with which a replay launches them."""

import struct
from pathlib import Path

import numpy as np

HEAD = ".version 7.0\n.target sm_70\n.address_size 64\n"
_REGISTERS = ".reg .b32 %r<9>;\n.reg .b64 %d<9>;\n.reg .f32 %f<9>;\n"

# target[i] += factor * source[i], with a thread for each i
ADD = f"""{HEAD}.visible .entry add(.param .u64 source, .param .u64 target, .param .f32 factor)
{{
{_REGISTERS}
ld.param.u64 %d1, [source];
ld.param.u64 %d2, [target];
ld.param.f32 %f1, [factor];
mov.u32 %r1, %tid.x;
mul.wide.u32 %d3, %r1, 4;
add.s64 %d1, %d1, %d3;
add.s64 %d2, %d2, %d3;
ld.global.f32 %f2, [%d1];
ld.global.f32 %f3, [%d2];
fma.rn.f32 %f3, %f1, %f2, %f3;
st.global.f32 [%d2], %f3;
ret;
}}
"""


def sampling(kind):
    """Each block reads the texture at a point, and stores four channels of type `kind`."""
    return f"""{HEAD}.visible .entry sample(.param .u64 image, .param .u64 points, .param .u64 out)
{{
{_REGISTERS}
ld.param.u64 %d1, [image];
ld.param.u64 %d2, [points];
ld.param.u64 %d3, [out];
mov.u32 %r0, %ctaid.x;
mad.wide.u32 %d2, %r0, 8, %d2;
mad.wide.u32 %d3, %r0, 16, %d3;
ld.global.v2.f32 {{%f1, %f2}}, [%d2];
tex.2d.v4.{kind}.f32 {{%r1, %r2, %r3, %r4}}, [%d1, {{%f1, %f2}}];
st.global.v4.b32 [%d3], {{%r1, %r2, %r3, %r4}};
ret;
}}
"""


def painting(texel_bytes):
    """Block (x, y) copies texel (x, y) of a buffer to the surface."""
    kind = {1: "b8", 2: "b16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}[texel_bytes]
    values = "{%h1}" if texel_bytes < 4 else "{" + ", ".join(f"%r{5 + i}" for i in range(texel_bytes // 4)) + "}"
    return f"""{HEAD}.visible .entry paint(.param .u64 image, .param .u64 texels)
{{
{_REGISTERS}.reg .b16 %h<2>;
ld.param.u64 %d1, [image];
ld.param.u64 %d2, [texels];
mov.u32 %r1, %ctaid.x;
mov.u32 %r2, %ctaid.y;
mov.u32 %r3, %nctaid.x;
mad.lo.u32 %r3, %r2, %r3, %r1;
mad.wide.u32 %d2, %r3, {texel_bytes}, %d2;
ld.global.{kind} {values if texel_bytes > 4 else values.strip("{}")}, [%d2];
mul.lo.u32 %r1, %r1, {texel_bytes};
sust.b.2d.{kind}.trap [%d1, {{%r1, %r2}}], {values};
ret;
}}
"""


def write(folder, **files):
    """Text, bytes or arrays, each under its name."""
    Path(folder).mkdir(exist_ok=True)
    for name, content in files.items():
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else bytes(content))


def write_add(folder, manifest, factor=10):
    """With x = 0, 1, ..., 7 and y = 1, 1, 1, 1."""
    arrays = {"x": np.arange(8, dtype="f4"), "y": np.ones(4, "f4")}
    write(folder, module=ADD, args=struct.pack("16xf", factor), manifest=manifest, **arrays)
