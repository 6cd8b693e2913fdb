"""A transcript of commands: stdout as it is, stderr after `! `, and `#` for what varies between runs."""

import json
import re
import shlex
import textwrap

from cli.driver import BINARY

# What a run says only if it happens to take long.
BY_THE_CLOCK = re.compile(r"  after \d|note: your script took")


def compact(document):
    """JSON with a paragraph for each key, and for each object in a list."""
    lines = []
    for key, value in document.items():
        is_rows = isinstance(value, list) and value and isinstance(value[0], dict)
        for index, item in enumerate(value if is_rows else [value]):
            name = f"{key}[{index}]" if is_rows else key
            line = f"{name}: {json.dumps(item, ensure_ascii=False)}"
            lines += textwrap.wrap(line, 150, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(lines)


def masked(value, keys):
    """Hides the value of each of these keys, at any depth."""
    if isinstance(value, dict):
        return {key: "#" if key in keys else masked(item, keys) for key, item in value.items()}
    return [masked(item, keys) for item in value] if isinstance(value, list) else value


class Screen:
    def __init__(self, here, compare):
        self.here, self.compare = here, compare
        self.parts, self.masks = [], []
        here.env = {name: value for name, value in here.env.items() if not name.startswith("CLICOLOR")}
        here.env["COLUMNS"] = "100"

    def mask(self, pattern, shown="#"):
        self.masks.append((pattern, shown))

    def scrub(self, text):
        text = text.replace(str(self.here.path), "/project").replace(str(BINARY.parent), "/bin")
        for pattern, shown in self.masks:
            text = re.sub(pattern, shown, text)
        return text

    def run(self, line, only=(), hide=(), **options):
        """Of JSON, it shows `only` some keys if any are given, and masks those in `hide`."""
        self.show(line, self.here.run(*shlex.split(line), code=None, **options), only, hide)

    def show(self, line, done, only=(), hide=()):
        self.parts.append(f"$ orchestrate {line}")
        said = self.scrub(done.stderr).splitlines()
        self.parts += [f"! {words}".rstrip() for words in said if not BY_THE_CLOCK.match(words)]
        if done.stdout.startswith("{"):
            self.json(done.stdout, only, hide)
        else:
            self.parts += self.scrub(done.stdout).splitlines()
        self.parts.append(f"[exit {done.returncode}]\n")

    def file(self, name, only=(), hide=()):
        self.parts.append(f"$ cat {name}")
        self.json((self.here.path / name).read_text(), only, hide)
        self.parts.append("")

    def json(self, text, only, hide):
        # The last digits of a float depend on the order of a sum.
        document = json.loads(self.scrub(text), parse_float=lambda word: float(f"{float(word):.7g}"))
        self.parts.append(compact(masked({key: document[key] for key in only or document}, hide)))

    def note(self, text):
        self.parts.append(f"## {text}")

    def matches(self):
        self.compare("\n".join(self.parts))
