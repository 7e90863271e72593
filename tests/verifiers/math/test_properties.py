from decimal import Decimal
from fractions import Fraction

import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

integers = st.integers(-(10**30), 10**30)
fractions = st.builds(Fraction, st.integers(-(10**6), 10**6), st.integers(1, 10**4))
distinct = st.lists(st.integers(-99, 99), min_size=2, max_size=6, unique=True)


@st.composite
def spelled(draw, value):
    top, bottom = value.numerator, value.denominator
    sign, k = "-" * (top < 0), draw(st.integers(2, 9))
    whole, part = divmod(abs(top), bottom)
    spellings = [
        f"{top}/{bottom}",
        rf"\dfrac{{{top * k}}}{{{bottom * k}}}",
        rf"{sign}\frac{{{abs(top):,}}}{{{bottom}}}",
        rf"{sign}\sqrt{{\frac{{{top**2}}}{{{bottom**2}}}}}",
        rf"\left({top}\right) \cdot {bottom}^{{-1}}",
        rf"x = \frac{{{top}}}{{{bottom}}}",
    ]
    if part:
        spellings.append(rf"{sign}{whole}\frac{{{part}}}{{{bottom}}}")
    if bottom == 1:
        spellings += [
            f"{top:,}",
            f"{top:,}".replace(",", r"\,"),
            f"{top}.00",
            rf"{top} \text{{ cm}}",
        ]
    return draw(st.sampled_from(spellings))


x, y = sympy.symbols("x y")
expressions = st.recursive(
    st.sampled_from(
        [x, y, sympy.pi, sympy.sqrt(2), sympy.I, *map(sympy.Rational, ("2", "-3", "1/2"))]
    ),
    lambda inner: st.one_of(
        st.builds(sympy.Add, inner, inner),
        st.builds(sympy.Mul, inner, inner),
        st.builds(lambda a: (a + 1) ** 2, inner),
        st.builds(lambda a: a / (x**2 + 5), inner),
        st.builds(lambda a: a * sympy.sin(y) + sympy.exp(x), inner),
    ),
    max_leaves=5,
)


@seeded
@given(st.data(), fractions | integers.map(Fraction))
def test_any_two_spellings_of_a_number_are_equal(accepts, data, value):
    assert accepts(data.draw(spelled(value)), data.draw(spelled(value)))


@seeded
@given(st.data(), fractions | integers.map(Fraction), st.integers(0, 40))
def test_a_changed_number_is_unequal_however_small_the_change(accepts, data, value, places):
    changed = value + Fraction(1, 10**places)
    assert not accepts(data.draw(spelled(value)), data.draw(spelled(changed)))


@seeded
@given(st.integers(1, 10**4), st.sampled_from([3, 7, 11, -13, -81]), st.integers(4, 8))
def test_a_decimal_must_be_rounded_rightly_in_its_last_place(accepts, whole, bottom, places):
    value = Fraction(whole * abs(bottom) + 1, bottom)
    gold = f"{value.numerator}/{value.denominator}"
    digits = round(value * 10**places)
    assert accepts(gold, f"{Decimal(digits).scaleb(-places):f}")
    for off in (-1, 1):
        assert not accepts(gold, f"{Decimal(digits + off).scaleb(-places):f}")


@seeded
@given(expressions)
def test_an_expression_equals_its_expansion_in_latex_and_plain_text(accepts, expr):
    expanded = sympy.expand(expr)
    assert accepts(sympy.latex(expr), sympy.latex(expanded))
    assert accepts(sympy.latex(expr), str(expanded).replace("I", "i"))


@seeded
@given(expressions, st.sampled_from([1, x, y**3, sympy.Rational(1, 10**25)]))
def test_an_expression_with_another_term_is_unequal(accepts, expr, term):
    assert not accepts(sympy.latex(expr), sympy.latex(sympy.expand(expr + term)))


@seeded
@given(st.data(), distinct)
def test_order_counts_in_a_tuple_but_not_in_a_set(accepts, data, items):
    shuffled = data.draw(st.permutations(items))
    gold, answer = (", ".join(map(str, values)) for values in (items, shuffled))
    assert accepts(gold, rf"\{{{answer}\}}")
    assert accepts(f"({gold})", f"({answer})") == (items == shuffled)
    assert not accepts(gold, f"{answer}, 100")
    assert not accepts(f"{gold}, 100", answer)


@seeded
@given(distinct, st.tuples(*[st.booleans()] * 4))
def test_an_inequality_equals_the_interval_with_the_same_ends(accepts, ends, closed):
    low, high = min(ends), max(ends)
    interval = f"{'(['[closed[0]]}{low}, {high}{')]'[closed[1]]}"
    signs = ("<", r"\le")
    inequality = f"{low} {signs[closed[2]]} x {signs[closed[3]]} {high}"
    assert accepts(interval, inequality) == (closed[:2] == closed[2:])


PIECES = (
    r"\frac \sqrt \boxed \text \pm \cup \in \infty \sin \log \begin{pmatrix} \end{pmatrix} \\ \{ \}"
    r" { } ( ) [ ] | ^ _ ! , . : & = < + - / % ° $ 0 1 25 2.5 x e C cm or answer is #### ² ½"
)


@settings(seeded, max_examples=500)
@given(
    st.sampled_from(["1", "x+1", "(1,2)", "x>1", "1,2", "C", "yes", "3:4", "5 cm", "y=x"]),
    st.lists(st.sampled_from([*PIECES.split(), " "]), max_size=12).map("".join) | st.text(),
)
def test_any_text_gets_a_score(grade, gold, text):
    for response in (text, rf"\boxed{{{text}}}", f"The answer is {text}"):
        assert grade(gold, response).score in (0, 1)
