"""Tell a command's options from its other words. Only a table can say which options take a value."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

# From each program's --help. Tests compare pip's and uv's with the installed programs.
_UV = """
    -i -f -P -C -p --index --default-index --index-url --extra-index-url --find-links --index-strategy
    --keyring-provider --upgrade-package --upgrade-group --resolution --prerelease --prerelease-package
    --fork-strategy --exclude-newer --exclude-newer-package --no-sources-package --reinstall-package
    --link-mode --config-setting --config-settings-package --no-build-isolation-package --cache-dir
    --python --python-platform --color --allow-insecure-host --directory --project --config-file
    --extra --group --no-editable-package --tls-ca-store
"""
_UV_RUN = """
    -w --with --with-editable --with-requirements --no-extra --no-group --only-group --env-file --package
    --no-build-package --no-binary-package --refresh-package
"""
_PIP = """
    -r -c -e -t -b --abi --all-releases --build-constraint --cert --client-cert --config-settings --constraint
    --default-timeout --editable --exists-action --implementation --local-log --log --log-file --no-binary
    --only-binary --only-final --platform --prefix --progress-bar --proxy --pypi-url --python-version
    --refresh-package --report --requirement --requirements-from-script --resume-retries --retries --root
    --root-user-action --source --source-dir --source-directory --src --target --timeout --trusted-host
    --upgrade-strategy --uploaded-prior-to --use-deprecated --use-feature --global-option --install-option
    --build-constraints --constraints --excludes --output-format --overrides --requirements --torch-backend
"""
_CONDA = """
    -n -p -c -f -r --name --prefix --channel --file --solver --revision --repodata-fn --experimental --cwd
    --shortcuts-only --console --environment-specifier --channel-priority --lock-timeout --safety-checks
    --clone --platform --rc-file --log-level --root-prefix --ssl-verify --cacert-path --repodata-ttl
"""
UV_RUN = frozenset((_UV + _UV_RUN).split())
PIP = frozenset((_UV + _PIP).split())
"""For `uv pip` too."""
CONDA = frozenset(_CONDA.split())
"""For mamba and micromamba too."""


@dataclass(frozen=True)
class CommandLine:
    options: list[tuple[str, str]]
    """Each option with its value, which is empty for a flag."""
    operands: list[str]

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


def parse(words: Sequence[str], with_value: Collection[str], *, mixed: bool = False) -> CommandLine:
    """The options end at the first operand, unless the two may be `mixed`. An unknown option is a flag."""
    options, operands, rest = [], [], iter(words)
    for word in rest:
        if word == "--":
            break
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            options.append((name, next(rest, "") if name in with_value and not equals else value))
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                if f"-{letter}" in with_value:
                    options.append((f"-{letter}", word[end:] or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
        else:
            operands.append(word)
            if not mixed:
                break
    return CommandLine(options, [*operands, *rest])
