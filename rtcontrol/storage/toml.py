"""Read hand-written TOML files."""

import re
import tomllib
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError

_COMMON_MISTAKES = {
    r"=\s*-?\d+,\d": "(Write decimals with a point.)",
    r'"[^"]*\\': "(Write a Windows path with / or in 'single quotes'.)",
    "[\u201c\u201d\u201e]": "(Use straight quotes.)",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
        advice = next((f" {remedy}" for mistake, remedy in _COMMON_MISTAKES.items() if re.search(mistake, line)), "")
        raise InputError(f"{path} is not valid TOML: {error}" + (f": {line}" if line else "") + advice) from None
