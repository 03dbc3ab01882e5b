"""The interpreter against jinja2, as transformers sets it up."""

import itertools
import math
import random
import struct
import sys
import unicodedata

import pytest

from text import templates

VARIABLES = {
    "s": " Hé, wörld\n\n it's <b>\r\n東京 🙂\t",
    "n": None,
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "a", "C"],
    "d": {"b": 1, "items": [1.5, None], "A": {"x": "\0\"'\\\x7f\u200b"}, "pop": 2, "_p": 3},
    "ms": [{"role": "user", "f": {"k": 2}}, {"role": "tool", "f": {"k": 1}, "extra": True}],
}
OPERANDS = r"""
missing ¦ n ¦ true ¦ false ¦ 0 ¦ 1 ¦ -7 ¦ 3 ¦ 2.5 ¦ -0.0 ¦ '' ¦ 'a' ¦ ',' ¦ ' 12\n' ¦ '1e3' ¦ '%s!'
s ¦ xs ¦ words ¦ ms ¦ d ¦ [] ¦ {} ¦ (1, 'a') ¦ range(3) ¦ d.values() ¦ xs|select ¦ '<&'|safe
"""
OPERATORS = "+ ¦ - ¦ * ¦ / ¦ // ¦ % ¦ ~ ¦ == ¦ != ¦ < ¦ <= ¦ > ¦ >= ¦ in ¦ not in ¦ and ¦ or"

# Each follows an operand.
SUFFIXES = r"""
|abs ¦ |capitalize ¦ |count ¦ |d ¦ |default(5) ¦ |default('x', true) ¦ |default(boolean=true) ¦ |e
|dictsort ¦ |dictsort(true, reverse=true) ¦ |dictsort(by='value') ¦ |first ¦ |last ¦ |float ¦ |int
|int(9) ¦ |float(default=n) ¦ |format(2) ¦ |indent ¦ |indent(2, true) ¦ |indent('>', blank=true)
|items|list ¦ |join ¦ |join(', ') ¦ |join(0, attribute='role') ¦ |length ¦ |list ¦ |lower ¦ |upper
|map('string')|list ¦ |map('replace', 'a', 'b')|list ¦ |map(attribute='f.k')|list ¦ |max ¦ |min
|map(attribute='extra', default=0)|list ¦ |map(attribute='0')|list ¦ |max(attribute='f.k')
|min(case_sensitive=true) ¦ |reject|list ¦ |reject('odd')|list ¦ |select('in', 'ab')|list
|select('>', 1)|list ¦ |selectattr('role', 'equalto', 'tool')|list ¦ |rejectattr('extra')|list
|selectattr('extra', 'undefined')|first ¦ |replace('', '-') ¦ |replace(1, 'x', 1) ¦ |reverse|list
|safe ¦ |sort ¦ |sort(true) ¦ |sort(attribute='f.k') ¦ |sort(case_sensitive=true) ¦ |string ¦ |sum
|sum('f.k', 0.5) ¦ |title ¦ |trim ¦ |trim(' Ha') ¦ |unique|list ¦ |unique(true)|list ¦ |tojson
|tojson(indent=2) ¦ |tojson(indent=0) ¦ |tojson(true, '\t') ¦ |tojson(sort_keys=true)
|tojson(separators=(',', ':')) ¦ is boolean ¦ is callable ¦ is defined ¦ is not undefined
is float ¦ is integer ¦ is iterable ¦ is mapping ¦ is none ¦ is number ¦ is sequence ¦ is string
is false ¦ is true ¦ is sameas false ¦ is sameas(none) ¦ is divisibleby 3 ¦ is even ¦ is odd
is eq 1 ¦ is ne 1 ¦ is lt 1 ¦ is le 1 ¦ is gt 1 ¦ is ge 1 ¦ is in [1, 'a'] ¦ .b ¦ .nothing ¦ .0
['b'] ¦ [1] ¦ [-1] ¦ [99] ¦ [true] ¦ [n] ¦ [1.0] ¦ [xs] ¦ [1:]|list ¦ [::-1]|list ¦ ['a':] ¦ ._p
.items is defined ¦ ['items'] is callable ¦ .pop ¦ ['pop'] ¦ .title is defined ¦ .append(1)
.get('b') ¦ .get('z') ¦ .get('z', 1) ¦ .items()|list ¦ .keys()|list ¦ .values()|length ¦ ()
.strip() ¦ .lstrip() ¦ .rstrip('\t🙂') ¦ .strip(n) ¦ .strip('') ¦ .split() ¦ .split(n, 1)
.split(',') ¦ .split('\n', maxsplit=1) ¦ .split('') ¦ .rsplit() ¦ .rsplit(n, 2) ¦ .rsplit('\n', 1)
.splitlines() ¦ .startswith(' H') ¦ .endswith(('x', '\t')) ¦ .startswith(['a']) ¦ .find('w')
.rfind('\n') ¦ .rfind('') ¦ .find('?') ¦ .replace('\n', '') ¦ .replace('', '.', 2) ¦ .upper()
.lower() ¦ .title() ¦ .capitalize() ¦ .removeprefix(' H') ¦ .removesuffix('a') ¦ .join(words)
.join(xs) ¦ .format(1)
"""

EXPRESSIONS = r"""
1 + 2 * 3 - 4 // 3 % 2 ¦ 1 ~ 2 * 3 ¦ 1 + 2 ~ 3 ¦ -xs[0]|abs ¦ - - 1 ¦ +true ¦ -s ¦ not 1 == 2
1 < 2 < 3 ¦ 3 > 2 > 2 ¦ 1 == 2 == missing.x ¦ not n is none ¦ 1 if n ¦ 1 if n else 2 if s else 3
(1 if n) is defined ¦ 'a' "b" 'c' ¦ 1, 2 ¦ (1,) ¦ () ¦ [1, [2,],] ¦ {1: 2, 1.0: 3, (1, 2): n,}
{'a': {'b': 1}}.a.b ¦ {xs: 1} ¦ [[1, 2]].0.1 ¦ 1e3 ¦ 1.5E-7 ¦ 00 ¦ 01 ¦ 1.e3 ¦ [missing] ¦ True
'\x41\101\u00e9\U0001F642\q\\\'\"\a\b\f\v\0' ¦ '\x4' ¦ '}}' ¦ "{% x %}" ¦ "it's" ~ ["it's", '"']
'%s, %r: %d%%' % (n, 'a', true) ¦ '%s %s' % 1 ¦ '%' % () ¦ '{} {{}} {}'.format(1, xs) ¦ '{'.format()
'{1}{0}{k}'.format('a', 'b', k=n) ¦ '{}'.format() ¦ s.count('\n') ¦ 'aaa'.count('aa') ¦ s.count('')
{2: 1, true: n, n: 1.5, 0.5: ()}|tojson ¦ {(1,): 1}|tojson ¦ d.copy() ¦ dict(d, b=2, c=3)
range(2, 9, 3)|list ¦ range(5, 0, -2)|list ¦ range(1, 1, 0) ¦ range(100001)|length ¦ range('1')
range(4)[1:] == range(1, 4) ¦ namespace(d, c=1).c ¦ namespace(a=1)['a'] ¦ namespace(_a=1)._a
'<' + s|safe + '>' ¦ (s|safe|trim|upper)[1:] + '&' ¦ s|safe ~ '&' + '<' ¦ s|e|e ¦ ('a'|safe) * 2 + s
'ΟΔΟΣ Σ ΔΣ.Δ aΣ\u0301 İ'|lower ¦ 'ß ǆ ﬁ'.title() ¦ "they're (a-b) c_d"|title
9007199254740993 > 2.0
9007199254740993 == 9007199254740992.0 ¦ '-0'|float ¦ '1.9'|int ¦ '1e'|int ¦ '0x1'|int ¦ '.5'|float
strftime_now('%d %b %Y, %B %-d %A %H:%M:%S %p%z%Z 100%% é') ¦ lipsum is defined
ms|sort(attribute='z')
(xs|select) is sequence ¦ 1 if []|select else 2 ¦ (d|items).type ¦ s|trim(chars=1) ¦ s|replace('a')
f(a=1, 2) ¦ 1 + ¦ (1 ¦ 1) ¦ [1 2] ¦ 'a ¦ a b ¦ s| ¦ s is ¦ s[1:2:3:4] ¦ ? ¦ 1 not 2
"""

STATEMENTS = r"""
{% if n %}a{% elif 0 %}b{% elif s %}c{% else %}d{% endif %} ¦ {% if n: %}a{% else: %}b{% endif %}
{% for x in xs %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0] }}{% endfor %}
{% for x in xs if x > 1 %}{{ [loop.first, loop.last, loop.length, loop['index']] }}{% endfor %}
{% for x in xs if x > 1 %}{{ [loop.previtem, loop.nextitem] }}{% endfor %}
{% for k, (a, b) in [[1, 'xy']] %}{{ k, a, b }}{% endfor %} ¦ {% for a, b in [[1]] %}{% endfor %}
{% for a, b in [[1, 2], [3, 4]] if a %}{{ loop.nextitem }}{% endfor %}
{% for x in n %}{% endfor %}
{% for x in 1, 2 %}{% for y in s[:loop.index] %}{{ loop.index }}{% endfor %}{% endfor %}
{% for x in xs %}{% for y in xs if loop.first %}{{ y }}{% endfor %}{% endfor %}
{% for x in missing %}a{% else %}b{% endfor %} ¦ {% for x in xs %}{% break %}{% else %}b{% endfor %}
{% for x in xs %}{% for y in [] %}{% else %}{% break %}{% endfor %}{{ x }}{% endfor %}
{% set a, b = 1, 2 %}{{ b, a }} ¦ {% set a = 1 %}{% set a = a + 1 %}{{ a }} ¦ {% set d.b = 1 %}
{% set ns = namespace() %}{% set ns.a, ns.b = 'xy' %}{% set ns.a %}z{% endset %}{{ ns.a, ns.b }}
{% set t | trim | upper %} a{{ 1 }} {% endset %}{{ t }} ¦ {% filter upper %}a{{ s }}{% endfilter %}
{% macro m(a, b=a + 1, c=n) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3, a=0) }}{{ m(1, 5)[1] }}
{% macro m(a) %}{{ a is defined }}{% endmacro %}{{ m() }} ¦ {{ m() }}{% macro m() %}{% endmacro %}
{% macro m(a) %}{% endmacro %}{{ m(1, 2) }} ¦ {% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}
{% macro m(k) %}{% if k %}{{ m(k - 1) }}{{ k }}{% endif %}{% endmacro %}{{ m(100) }}
{% macro m(a) %}{% macro i() %}{{ a }}{% endmacro %}{{ i() }}{% endmacro %}{{ m(1) }}
{% macro m(kwargs) %}{% for x in xs %}{{ kwargs }}{% endfor %}{% endmacro %}{{ m(1) }}
{% if n %}{{ s|no_such_filter }}{% endif %} ¦ {% raw %}{{ a }}{% if %}{% endraw %} ¦ {# {{ #}a{ b}}
{% break %} ¦ {% endif %} ¦ {% if s %} ¦ {% if s %}{% endfor %} ¦ {% set 1 = 2 %} ¦ {# a
{% raw %}a
{% for x in xs %}{% macro m() %}{% break %}{% endmacro %}{% endfor %} ¦ {{ }} ¦ {% %} ¦ {{ 1 %}
"""


def entries(table):
    return [entry.strip() for line in table.strip().splitlines() for entry in line.split("¦")]


def shown(expressions):
    """In a list, which shows types and undefined values too."""
    return ["{{ [" + expression + "] }}" for expression in expressions]


def compare(build, sources, variables=VARIABLES, may_refuse=0.0):
    """Both give the same text or both fail, but for a share that pare may call unsupported."""
    answers = templates.ours(build, [{"source": s, "variables": variables} for s in sources])
    refused, wrong, rendered = [], [], 0
    for source, answer in zip(sources, answers, strict=True):
        expected = templates.jinja(source, variables)
        rendered += expected is not None
        if answer.get("text") != expected:
            (refused if answer.get("unsupported") else wrong).append((source, expected, answer))
    assert wrong == []
    assert len(refused) <= may_refuse * len(sources), refused
    assert rendered > len(sources) / 4


def sample(items, count):
    items = list(items)
    return random.Random(0).sample(items, count) if count else items


SOME_OR_ALL = pytest.mark.parametrize("count", [1000, pytest.param(0, marks=pytest.mark.slow)])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions(build):
    compare(build, ["{{ " + expression + " }}" for expression in entries(EXPRESSIONS)])


def test_statements(build):
    compare(build, entries(STATEMENTS))


def with_operands(expression, *operands):
    """Through variables, as jinja2 would fold constants by slightly different rules."""
    settings = [
        f"{{% set {name} = {value} %}}" for name, value in zip("ab", operands, strict=False)
    ]
    return "".join(settings + shown([expression]))


@SOME_OR_ALL
def test_each_operator_on_each_pair(count, build):
    cases = sample(itertools.product(*map(entries, (OPERANDS, OPERATORS, OPERANDS))), count)
    compare(build, [with_operands(f"a {sign} b", a, b) for a, sign, b in cases], may_refuse=0.05)


@SOME_OR_ALL
def test_each_builtin_on_each_value(count, build):
    cases = sample(itertools.product(entries(OPERANDS), entries(SUFFIXES)), count)
    cases += itertools.product(["s"], entries(SUFFIXES))
    compare(build, [with_operands(f"a {suffix}", a) for a, suffix in cases], may_refuse=0.03)


def test_slices(build):
    source = (
        "{% for a in ends %}{% for b in ends %}{% for c in ends if c != 0 %}"
        "{{ 'aé東🙂z'[a:b:c], [1, 2, 3, 4][a:b:c] }}{% endfor %}{% endfor %}{% endfor %}"
    )
    compare(build, [source], {"ends": [None, *range(-6, 7), 2**63 - 1, 1 - 2**63]})


def test_floats_print_as_in_python(build):
    generator = random.Random(0)
    reals = list(struct.unpack("500d", generator.randbytes(4000)))
    reals += [2.0**power for power in range(-1074, 1024)]
    reals += [digits * 10.0**power for digits in (1, -1.25) for power in range(-8, 24)]
    compare(build, ["{{ reals|join('\n') }}"], {"reals": list(filter(math.isfinite, reals))})


def test_every_character(build):
    """Those of Unicode 3.2 and the emoji, on which Python's and utf8proc's versions agree."""
    category = unicodedata.ucd_3_2_0.category
    characters = [c for c in map(chr, range(sys.maxunicode)) if category(c) not in ("Cn", "Cs")]
    characters = [c for c in characters if category(c) not in ("Lo", "Co")] + list("東🙂\ue000")
    source = (
        "{% for c in characters %}{{ [c], c|upper, c|lower, c|trim, (c ~ 'a').splitlines() }}"
        "{{ c|tojson, c|tojson(true), ('a' ~ c ~ 'a').title()[-1], ('aΣ' ~ c ~ 'a')|lower }}"
        "{{ (c ~ 'Σ')|title }}\n{% endfor %}"
    )
    compare(build, [source], {"characters": characters})


def test_white_space_around_tags(build):
    generator = random.Random(0)

    def piece():
        text = "".join(generator.choices([*"a  \t\n\n\r\xa0", "\r\n"], k=generator.randint(0, 3)))
        left, right, before, after = generator.choices(["", "", "-", "+"], k=4)
        tags = [
            f"{{%{left} set a = 1 {right}%}}",
            f"{{{{{left} 1 {right}}}}}",
            f"{{#{left}{text}{right}#}}",
            f"{{%{left} raw {right}%}}{text}{{%{before} endraw {after}%}}",
        ]
        return generator.choice(tags) if generator.random() < 0.5 else text

    compare(build, ["".join(piece() for _ in range(6)) for _ in range(1000)])


def random_block(generator, depth, in_loop=False):
    """Statements that set and read a few names, in scopes of every kind."""
    text = ""
    for _ in range(generator.randint(1, 4)):
        a, b = generator.choices(["s", "n", "u", "v"], k=2)
        choices = [
            f"{{{{ [{a}] }}}}",
            f"{{% set {a} = {generator.randint(0, 9)} %}}",
            f"{{% set {a} = [{b}] %}}",
            "{% set ns.k = ns.k + 1 %}{{ ns.k }}",
            f"{{{{ m({a}) if m is defined and not inside }}}}",
        ]
        if in_loop:
            jump = generator.choice(["break", "continue"])
            choices += ["{{ loop.last }}", f"{{% if ns.k is odd %}}{{% {jump} %}}{{% endif %}}"]
        if depth and generator.random() < 0.5:
            same, other = (random_block(generator, depth - 1, in_loop) for _ in range(2))
            looped, alone = (random_block(generator, depth - 1, inner) for inner in (True, False))
            choices = [
                f"{{% if {a} %}}{same}{{% else %}}{other}{{% endif %}}",
                f"{{% for {a} in [0, {b}] %}}{looped}{{% endfor %}}",
                f"{{% for i in xs if ns.k < i + 2 %}}{looped}{{% else %}}{alone}{{% endfor %}}",
                f"{{% set {a} %}}{alone}{{% endset %}}",
                f"{{% generation %}}{alone}{{% endgeneration %}}",
                f"{{% macro m({a}, inside=true) %}}{alone}{{% endmacro %}}",
            ]
        text += generator.choice(choices)
    return text


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_scopes(count, build):
    generator = random.Random(0)
    start, end = "{% set ns = namespace(k=0) %}", "{{ s, n, u, v }}"
    sources = [start + random_block(generator, 2) + end for _ in range(count)]
    compare(build, sources, {"s": "given", "n": None, "xs": [0, 1, 2]})


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{% with a = 1 %}{% endwith %}", '"with"'),
        ("{% for x in xs recursive %}{% endfor %}", "recursive"),
        ("{% for x in xs %}{{ loop.cycle(1, 2) }}{% endfor %}", "loop.cycle"),
        ("{% macro m() %}{{ varargs }}{% endmacro %}", '"varargs"'),
        ("{% macro m(kwargs) %}{% macro i() %}{{ kwargs }}{% endmacro %}{% endmacro %}", "kwargs"),
        ("{% set g = xs|select %}{{ g|first, g|list }}", "second pass"),
        (
            "{% set ns = namespace() %}{% for x in xs %}{% macro m() %}{{ x }}{% endmacro %}"
            "{% set ns.m = m %}{% endfor %}{{ ns.m() }}",
            "after the block",
        ),
        ("{{ s|wordcount }}", 'filter "wordcount"'),
        ("{{ s is lower }}", 'test "lower"'),
        ("{{ s.zfill(3) }}", 'method "zfill"'),
        ("{{ s.find('a', 1) }}", '"find" with these arguments'),
        ("{{ joiner() }}", 'function "joiner"'),
        ("{{ s.__class__ }}", "__class__"),
        ("{{ d.items }}", "printing a method"),
        ("{{ 2 ** 3 }}", "**"),
        ("{{ range(*xs[1:]) }}", "unpacking"),
        ("{{ 9223372036854775807 + 1 }}", "64 bits"),
        ("{{ 0x10 }}", "another base"),
        ("{{ '1_0'|int }}", "1_0"),
        ("{{ 'nan'|float }}", "nan"),
        ("{{ '%5d' % 1 }}", "%5"),
        ("{{ '{:>3}'.format(1) }}", "{:>3}"),
        ("{{ strftime_now('%f') }}", "%f"),
    ],
)
def test_what_is_left_out_is_named(source, name, build):
    source = "{# one\r\ntwo -#}\n" + source
    assert templates.jinja(source, VARIABLES) is not None
    [answer] = templates.ours(build, [{"source": source, "variables": VARIABLES}])
    assert answer["unsupported"]
    assert "line 3: " in answer["error"]
    assert name in answer["error"]


def repeated(start, step, times):
    loop = f"{{% for _ in range({times}) %}}{{% set ns.a = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(a={start}) %}}{loop}"


LIMITS = {
    "brackets": ("{{ " + "(" * 9999 + "1" + ")" * 9999 + " }}", "nest more than 500"),
    "sum": ("{{ 1" + " + 1" * 9999 + " }}", "nest more than 500"),
    "not": ("{{ " + "not " * 9999 + "1 }}", "nest more than 500"),
    "tags": ("{% if 1 %}" * 9999, "nest more than 500"),
    "names": ("".join(f"{{{{ a{i} }}}}" for i in range(4001)), "more than 4000 variables"),
    "source": ("a" * (2**20 + 1), "the limit for a template"),
    "macro": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nest more than 2000"),
    "repr": (repeated("[]", "[ns.a]", 9999) + "{{ ns.a }}", "nest more than 2000"),
    "json": (repeated("[]", "[ns.a]", 9999) + "{{ ns.a|tojson }}", "nest more than 2000"),
    "equal": (repeated("[]", "[ns.a]", 9999) + "{{ ns.a == ns.a }}", "nest more than 2000"),
    "memory": ("{{ 'ab' * 9223372036854775807 }}", "1024 MiB"),
    "steps": (repeated("'a' * 1000000", "'b' in ns.a or ns.a", 9999), "steps"),
    "text": ("{% set a = 'a' * 999999 %}{% for _ in range(999) %}{{ a }}{% endfor %}", "256 MiB"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(name, build):
    source, mention = LIMITS[name]
    [answer] = templates.ours(build, [{"source": source}])
    assert mention in answer["error"]
