"""Follow a job's entrypoint, or a `py_executable`, to each program that it starts. Nothing is run."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from posixpath import basename

from packaging.version import Version

from builder.errors import InputError
from builder.formats import command_line
from builder.formats.command_line import parse
from builder.formats.shell import Command, commands_in, is_plain
from builder.formats.yaml_tree import Text, Value
from builder.model.manifests import Finding
from builder.stages.manifests import findings as rules
from builder.stages.manifests.launcher import CONDA_PROGRAMS, activated
from builder.stages.manifests.left_out import command_finding
from builder.stages.manifests.packages import Contents
from builder.stages.manifests.programs import Absence, Programs
from builder.stages.manifests.runtime_env import runtime_env_findings
from builder.stages.manifests.session import Session
from builder.stages.manifests.uv_run import cure, uv_problem

# Programs that start another: their options that take a value, and how many operands precede the command.
_WRAPPERS = {
    "env": ("-u --unset -C --chdir", 0),
    "exec": ("-a", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "taskset": ("", 1),
    "timeout": ("-s --signal -k --kill-after", 1),
}
_SUBMIT_OPTIONS = """
    -a -d -r --address --job-id --submission-id --runtime-env --runtime-env-json --working-dir --metadata-json
    --entrypoint-num-cpus --entrypoint-num-gpus --entrypoint-memory --entrypoint-resources --headers --verify
    --entrypoint-label-selector --log-style --log-color --app-dir --name --route-prefix
"""
_KEYWORDS = ("if", "elif", "while", "until", "!", "time", "fi", "done", "}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_INSTALLS = re.compile(
    r"(\S*/)?(\.|source|eval|alias|sh|bash|make|cp|mv|ln|tar|unzip|curl|wget)( |$)|.*\b(install|sync)\b"
)
_WRITES_NOTHING = re.compile(r"(cd|export|set|sleep|ls|pwd|true|echo)\b[^>]*$")
_MOST_LEVELS = 20
# From this release on, a driver under `uv run` makes Ray start each worker with the same command.
_FIRST_RAY_THAT_REPEATS_UV = Version("2.47")


@dataclass(frozen=True)
class Script:
    """Shell text in a manifest."""

    place: Value
    image: Contents
    programs: Programs
    nodes: Sequence[Session]
    """The nodes as they start, the head first."""
    workers: Sequence[Session] = ()
    """The same, in the runtime env of the job that this script is the driver of."""
    line: int = 1
    depth: int = 0
    is_optional: bool = False
    """Whether the script may go on, or take another way, if this command is missing."""

    def job_findings(self, text: str, env: Value) -> Iterator[Finding]:
        """Check the text as the entrypoint of a job with that runtime env."""
        if not (env["image_uri"] or env["container"]):
            workers = [node.with_runtime_env(env, self.image) for node in self.nodes]
            yield from replace(self, workers=workers).findings(text, workers[0])

    def worker_findings(self, env: Value) -> Iterator[Finding]:
        """Check the runtime env's `py_executable`, which starts its workers on any node."""
        # A deployment's runtime env adds to its application's.
        envs, holder = [env], env.parent
        while holder and (holder := holder.parent):
            envs.insert(0, holder["runtime_env"])
        for node in [] if any(each["image_uri"] or each["container"] for each in envs) else self.nodes:
            for each in envs:
                node = node.with_runtime_env(each, self.image)
            yield from self.findings(env["py_executable"].text, node)

    def submission_findings(self) -> Iterator[Finding]:
        """Check only the jobs that the script submits. What else it starts may be in another image."""
        for command in commands_in(self.place.text, nested=True):
            yield from replace(self, line=command.line, depth=1).submitted_by(command.arguments)

    def submitted_by(self, words: list[str]) -> Iterator[Finding]:
        for index, word in enumerate(words):
            if basename(word) == "ray" and words[index + 1 : index + 3] == ["job", "submit"]:
                return self._submitted(words[index + 3 :]) if words[0] != "echo" else iter(())
        return iter(())

    def findings(self, text: str, session: Session) -> Iterator[Finding]:
        commands = list(commands_in(text, nested=True, inner=False))
        if not is_plain(text):
            session = replace(session, may_install="shell syntax that check does not follow")
        is_guarded = self.is_optional
        for command, following in zip(commands, [*commands[1:], None], strict=False):
            words = command.arguments
            is_guarded |= words[0] in ("if", "which", "type", "hash") or words[:2] == ["command", "-v"]
            is_optional = is_guarded or "||" in (*command.after, *(following.after if following else ()))
            line = self.line if self.depth else command.line
            yield from replace(self, line=line, is_optional=is_optional)._command(words, session)
            session = self._after(command, session)

    def _after(self, command: Command, session: Session) -> Session:
        """The session that the next command finds."""
        words = command.arguments
        assigned, rest = _assignments(words[1:] if words[0] == "export" else words)
        if words[0] == "export" or not rest:
            return session.with_variables(assigned)
        if rest[0] in ("cd", "pushd"):
            return replace(session, cwd=session.absolute(rest[1]) if rest[1:] and rest[1] != "-" else None)
        if "activate" in rest[1:2] and (name := activated(rest)):
            return session.in_env(self.image.env_named(name))
        if not _WRITES_NOTHING.match(command.text):
            session = replace(session, may_write="an earlier command")
        return (
            replace(session, may_install="an earlier command") if _INSTALLS.match(" ".join(rest)) else session
        )

    def _command(self, words: list[str], session: Session) -> Iterator[Finding]:
        assigned, words = _assignments(words)
        if not words or self.depth > _MOST_LEVELS or re.fullmatch(r"for|select|\d*[<>]\S*(?<!>)|", words[0]):
            return
        if "$" in words[0]:
            words = [*(session.expanded(words[0]).split() or ["true"]), *words[1:]]
        session, inner = session.with_variables(assigned), replace(self, depth=self.depth + 1)
        if words[0] in _KEYWORDS:
            yield from inner._command(parse(words[1:], ()).operands, session)
            return
        if not self.is_optional and (
            lacking := command_finding(words, self.place.origin_of_line(self.line), self.image)
        ):
            yield lacking
            return
        yield from self._absent(f"the program {words[0]}", self.programs.program(words[0], session))
        match [basename(words[0]), *words[1:]]:
            case [name, *rest] if name in _WRAPPERS:
                options, skipped = _WRAPPERS[name]
                line = parse(rest, options.split())
                session = replace(session, cwd=None) if line.has("-C", "--chdir") else session
                if not line.has("-S", "--split-string"):
                    yield from inner._command(line.operands[skipped:], session)
            case ["bash" | "sh" | "dash", *rest]:
                line = parse(rest, ("-o", "-O", "--rcfile"))
                if line.has("-c") and line.operands:
                    yield from inner.findings(line.operands[0], session)
            case [name, "run", *rest] if name in CONDA_PROGRAMS:
                line = parse(rest, command_line.CONDA)
                for env in line.values("-n", "--name", "-p", "--prefix"):
                    session = session.in_env(self.image.env_named(env))
                session = replace(session, cwd=None) if line.has("--cwd") else session
                yield from inner._command(line.operands, session)
            case [name, *rest] if re.fullmatch(r"python[\d.]*", name):
                yield from inner._python(words[0], rest, session)
            case ["uv", *rest] if (line := parse(rest, command_line.UV_RUN)).operands[:1] == ["run"]:
                yield from inner._uv_run(line.operands[1:], session)
            case ["ray", "job", "submit", *rest]:
                yield from inner._submitted(rest)
            case ["serve", "run" | "deploy" | "start" | "build", *rest]:
                yield from self._serve(rest, session)

    def _python(self, program: str, arguments: list[str], session: Session) -> Iterator[Finding]:
        if "/" in program:
            if not (env := self.image.env_named(session.absolute(f"{program}/../..") or "")):
                return
            session = replace(session, env=env, packages=())
        options = parse(arguments, ("-m", "-c", "-W", "-X")).options
        # What follows either of these two belongs to the program that Python runs.
        option, module = next((each for each in options if each[0] in ("-m", "-c")), ("", ""))
        if option == "-m":
            yield from self._absent(f"the module {module}", self.programs.module(module, session))

    def _uv_run(self, arguments: list[str], session: Session) -> Iterator[Finding]:
        line, origin = parse(arguments, command_line.UV_RUN), self.place.origin_of_line(self.line)
        is_repeated = Version(self.image.lock.ray.version) >= _FIRST_RAY_THAT_REPEATS_UV and (
            session.variables.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1") or "1"
        ).lower() in ("1", "true")
        workers = self.workers if is_repeated else ()
        if workers and workers[0].packages:
            message = "Ray refuses a driver that starts with uv run if its runtime env has pip or uv packages"
            yield rules.UV_RUN_CONFLICT.at(origin, message, f"Move them to [packages] in {self.image.spec}.")
        for where in (session, *workers):
            if problem := uv_problem(line, where.variables, self.image):
                message = f"{'' if where is session else 'in the workers, '}uv run would {problem}"
                if where.has_hidden_variables:
                    message += ", unless a variable that check cannot see says otherwise"
                remedy = (
                    f"Put the packages in {self.image.spec} and start python itself. "
                    f"To keep uv run, set {cure(self.image)} in env under [runtime] there."
                )
                yield rules.UV_RUN.at(origin, message, remedy)
                return
        if line.has("--directory"):
            session = replace(session, cwd=None)
        for prefix in filter(None, [session.variables.get("UV_PROJECT_ENVIRONMENT")]):
            session = session.in_env(self.image.env_named(prefix))
        if line.has("-m", "--module"):
            yield from self._python("python", ["-m", *line.operands], session)
        elif line.operands and not line.has("-s", "--script") and not re.search(r"[./]", line.operands[0]):
            yield from self._command(line.operands, session)

    def _serve(self, arguments: list[str], session: Session) -> Iterator[Finding]:
        if not self.image.has_extra("serve") and not (session.packages or session.may_install):
            message = f"the serve command needs Ray's serve extra, which {self.image.name} lacks"
            remedy = f'Add "serve" to extras under [ray] in {self.image.spec}.'
            yield rules.SERVE_EXTRA.at(self.place.origin_of_line(self.line), message, remedy)
        for env in self._runtime_envs(parse(arguments, _SUBMIT_OPTIONS.split(), mixed=True)):
            yield from runtime_env_findings(env, self.image)

    def _submitted(self, arguments: list[str]) -> Iterator[Finding]:
        line, workers = parse(arguments, _SUBMIT_OPTIONS.split()), self.nodes
        for env in self._runtime_envs(line):
            yield from runtime_env_findings(env, self.image)
            if env["image_uri"] or env["container"]:
                return
            workers = [node.with_runtime_env(env, self.image) for node in workers]
        if line.has("--runtime-env") or not all(map(self._yaml, line.values("--runtime-env-json"))):
            unread = "a runtime env that check cannot read"
            workers = [
                replace(node, cwd=None, may_install=unread, has_hidden_variables=True) for node in workers
            ]
        yield from replace(self, workers=workers)._command(line.operands, workers[0])

    def _runtime_envs(self, line: command_line.CommandLine) -> list[Value]:
        folders = [json.dumps({"working_dir": each}) for each in line.values("--working-dir")]
        return list(filter(None, map(self._yaml, [*line.values("--runtime-env-json"), *folders])))

    def _yaml(self, text: str) -> Value | None:
        """An option's mapping, whose findings point at this command's line."""
        source = Text(self.place.source.file, "\n" * (self.line - 1) + text, self.place)
        try:
            return next((root for root in source.documents if root.is_mapping), None)
        except InputError:
            return None

    def _absent(self, what: str, absence: Absence | None) -> Iterator[Finding]:
        if not absence:
            return
        origin, name, spec = self.place.origin_of_line(self.line), self.image.name, self.image.spec
        remedy = f"Correct the name, or add what brings it to {spec}."
        if "/" in what:
            remedy = f"Correct the path, or put an executable file there with [[copy]] in {spec}."
        if absence.package:
            remedy = f'Add "{absence.package}" to {absence.kind} under [packages] in {spec}.'
        if absence.doubt:
            message = f"cannot tell whether {what} is there: it may come from {absence.doubt}"
            build = f"If the image should have it, run imagebuild build {name}: check then reads its files."
            yield rules.PROGRAM_UNSURE.at(origin, message, f"Make sure that it does. {build}")
        elif self.is_optional:
            message = f"{what} is not in {name}, but the script may not need it"
            yield rules.PROGRAM_UNSURE.at(origin, message, remedy)
        else:
            yield rules.PROGRAM_MISSING.at(origin, f"{what} is not in {name}", remedy)


def _assignments(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The leading `NAME=value` words, and the rest."""
    assigned: dict[str, str] = {}
    for index, word in enumerate(words):
        if not (found := _ASSIGNMENT.fullmatch(word)):
            return assigned, words[index:]
        assigned[found[1]] = found[2]
    return assigned, []
