"""Arithmetic on decimals. The expression is walked, never executed."""

import ast
import decimal
import operator
from collections.abc import Callable
from decimal import Decimal

from perdure import ToolError, tool

_MAX_CHARACTERS = 2000


def _remainder(number: Decimal, divisor: Decimal) -> Decimal:
    """As in mathematics, Python and spreadsheets. Decimal's own has the sign of the number."""
    rest = number % divisor
    return rest + divisor if rest and (rest < 0) != (divisor < 0) else rest


_OPERATORS: dict[type, Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: _remainder,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": Decimal.sqrt,
    "ln": Decimal.ln,
    "round": lambda value, places=0: value.quantize(Decimal(1).scaleb(-places), decimal.ROUND_HALF_UP),
}


@tool(effect="read")
def calculate(expression: str) -> str:
    """Work out an arithmetic expression in decimal, to 34 digits.

    Args:
        expression: Numbers, brackets, + - * / % **, and abs, min, max, sqrt, ln and round(value, places).
    """
    if len(expression) > _MAX_CHARACTERS:
        raise ToolError(f"An expression may have {_MAX_CHARACTERS} characters")
    source = " ".join(expression.split()).replace("^", "**")
    try:
        with decimal.localcontext(prec=34, Emax=999, Emin=-999):
            return f"{+_value(ast.parse(source, mode='eval').body, source):f}"
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ToolError("That is not an expression that this calculator can read") from None
    except ZeroDivisionError:
        raise ToolError("It divides by zero") from None
    except ArithmeticError:
        raise ToolError("The result is undefined or too large") from None


def _finite(result: Decimal) -> Decimal:
    """Decimal takes `0 ** -1` and `ln(0)` for infinite, and goes on."""
    if not result.is_finite():
        raise ArithmeticError
    return result


def _value(node: ast.expr, source: str) -> Decimal:
    match node:
        case ast.Constant(value=int() | float()):
            return Decimal(ast.get_source_segment(source, node) or "")  # as written: a float would not be exact
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _finite(_OPERATORS[type(op)](_value(left, source), _value(right, source)))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, source))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _finite(_FUNCTIONS[name](*(_value(argument, source) for argument in arguments)))
    raise ToolError(f"{ast.unparse(node)[:100]!r} is not arithmetic; write numbers without commas or units")
