import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.binary.ptx import with_traps
from archwright.binary.reading import FormatError

statements = st.sampled_from(
    ["ret;", "mov.b64 {%r1, %r2}, %rd1;", "// }\n", "/* { .entry ghost( */", '.pragma "}";', "\n"]
)
bodies = st.recursive(statements, lambda inner: st.lists(inner).map(lambda x: f"{{{''.join(x)}}}"))
between = st.sampled_from(
    ["", ".global .b8 t[2] = {1, 2};", ".func f() { ret; }", ".entry dead9(.param .u8 p);"]
)


@given(st.lists(st.tuples(st.booleans(), bodies, between, between), max_size=5))
def test_only_the_declined_bodies_change(kernels):
    def text(cut):
        return "".join(
            f".visible .entry {'dead' if dead else 'live'}{number}(.param .u64 p)\n.maxntid 32\n"
            + ("{\n\ttrap;\n}" if dead and cut else f"{{{body}}}")
            + f"\n{one}\n{two}\n"
            for number, (dead, body, one, two) in enumerate(kernels)
        ).encode()

    assert with_traps(text(False), lambda name: name.startswith("live")) == text(True)


def test_truncated_text_is_refused():
    with pytest.raises(FormatError, match="braces"):
        with_traps(b".entry k() { { ret; }", lambda name: False)
