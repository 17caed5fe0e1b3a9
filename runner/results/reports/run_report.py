"""The report of a single run."""

import re
import textwrap

from runner.events import Card
from runner.results.analysis.entry import Entry
from runner.results.analysis.figures import known_figures
from runner.results.reports.audit_report import audit_table
from runner.results.reports.calibration_report import calibration_sections
from runner.results.reports.diagnosis_report import diagnosis_sections
from runner.results.reports.profile_report import profile_sections
from runner.results.reports.projection_report import describe_projection
from runner.results.reports.remedies import remedy
from runner.results.reports.report import Report, Section
from runner.results.reports.service_report import service_sections
from runner.results.reports.usage import usage_section
from runner.results.store.result import Cause, Check, CompileIncident, Result
from runner.results.table import Table
from runner.results.text import gib, number

_TOP_KERNELS = 10
_INCIDENTS_SHOWN = 10


def run_report(result: Result) -> Report:
    labels = f" ({', '.join(result.labels)})" if result.labels else ""
    lead = [
        *([describe_failure(result.error), remedy(result.error)] if result.error else []),
        f"{result.workload}, on {result.hardware}, {_how(result)}.",
        *([f"Note: {result.note}"] if result.note else []),
        *([f"It ran with {result.overrides}"] if result.overrides else []),
        *([describe_projection(result.projection)] if result.projection else []),
        *([describe_check(result.check)] if result.kind.times_the_workload else []),
    ]
    entry = Entry([result])
    figures = [[figure.heading, figure.text(entry)] for figure in known_figures([entry])]
    sections = [
        *diagnosis_sections(result),
        *calibration_sections(result),
        *service_sections(result),
        Section("", Table(["Figure", "Value"], figures if result.kind.times_the_workload else [])),
        Section("Audited steps", audit_table(result.check)),
        Section(f"GPUs, {_sampled_span(result)}", _gpu_table(result)),
        Section("Recompiles", points=_incident_lines(result.recompiles)),
        Section("Graph breaks", points=_incident_lines(result.graph_breaks)),
        *profile_sections(result),
        Section("Top kernels", kernel_table(result)),
        *(
            Section(f"Rank {rank}, innermost call first", verbatim=textwrap.dedent(stack) or "It did not answer.")
            for rank, stack in result.stacks.items()
        ),
        Section("Code", points=_code_lines(result)),
        Section("Notices", points=result.notices),
        Section("Warnings", points=result.warnings),
        usage_section(result),
        Section("Files", points=[result.folder]),
    ]
    return Report(f"{result.title}{labels}: {result.status}", lead, sections)


def _how(result: Result) -> str:
    if load := result.facts.load:
        return f"{load.requests} requests to {load.url}"
    if result.kind.has_ranks:
        return f"attention {result.facts.attention_provider}{_link(result)}"
    clocks = {None: "", "clock": " from its start to its end", "measure": " by vidbench.measure"}
    return f"a command timed{clocks.get(result.facts.timed_by, f' by {result.facts.timed_by} itself')}"


def _link(result: Result) -> str:
    facts = result.facts
    if facts.backend != "nccl":
        return f", over {facts.backend}" if facts.backend else ""
    details = [f"NCCL {facts.nccl_version or ''}".strip(), facts.nccl_transport]
    return f", over {' by '.join(filter(None, details))}"


def _sampled_span(result: Result) -> str:
    if result.service:
        return "during the requests"
    is_whole_program = not result.kind.has_ranks and result.facts.timed_by != "measure"
    return "during the whole program, loading included" if is_whole_program else "during the timed repeats"


def _code_lines(result: Result) -> list[str]:
    sources, files = (result.environment.get(name, {}) for name in ("sources", "files"))
    lines = [f"Python: {result.asked.python}"] if result.asked.python else []
    lines += filter(None, [result.asked.command, result.versions])
    lines += [
        f"{name}: commit {one['commit'][:12]}{', dirty' if one['dirty'] else ''}" for name, one in sources.items()
    ]
    return lines + [f"{result.settings.get(name, name)}: SHA-256 {digest[:12]}" for name, digest in files.items()]


def summary_line(result: Result) -> str:
    if result.error:
        return f"{result.name}: {describe_failure(result.error)}"
    if service := result.service:
        waits = f"p50 {number(service.latency_s.p50)} s, p95 {number(service.latency_s.p95)} s"
        return f"{result.name}: {result.status}, {service.completed} completed, {service.failed} failed, {waits}"
    figures = f"{number(result.total_s)} s, {number(result.usual_step_ms)} ms a step, check {result.check.verdict}"
    return ", ".join([f"{result.name}: {result.status}", *([figures] if result.total_s else []), *result.labels])


def describe_check(check: Check) -> str:
    if check.verdict == "failed":
        return "Output check: FAILED. The times are of a wrong result."
    parts = [f"{one.name} error {one.error:.2g} ≤ {one.limit:.2g}" for one in check.measures if one.error]
    if identical := [one.name for one in check.measures if one.error == 0]:
        parts.append(f"no error in {', '.join(identical)}")
    errors = ", ".join(parts)
    return f"Output check: {check.verdict}{f' ({errors})' if errors else ''}. {check.reason}".strip()


def describe_failure(cause: Cause) -> str:
    return f"{'The run' if cause.rank is None else f'Rank {cause.rank}'} failed in {cause.phase}: {cause.message}"


def kernel_table(result: Result, name_characters: int = 80) -> Table:
    rows = []
    if profile := result.profile:
        for kernel in profile.kernels[:_TOP_KERNELS]:
            name, share = _short_name(kernel.name)[:name_characters], kernel.total_ms / profile.total_ms
            rows.append([name, str(kernel.calls), number(kernel.total_ms / profile.steps), f"{share:.1%}"])
    return Table(["Kernel", "Calls", "ms a step", "Share"], rows)


def _short_name(kernel: str) -> str:
    """Without C++'s signature. A template that only launches keeps the name of what it launches."""
    names = re.findall(r"(?:\w+::)*(\w+)[<(]", kernel) if kernel.startswith("void ") else []
    return " of ".join(list(dict.fromkeys(names))[:3]) or kernel


def _gpu_table(result: Result) -> Table:
    rows = [
        [
            str(Card(card.node, card.gpu)),
            number(card.mean_utilization_percent),
            number(card.mean_power_w),
            number(card.mean_sm_clock_mhz),
            number(card.max_temperature_c),
            gib(card.max_memory_used_bytes),
            ", ".join(card.throttle_reasons),
        ]
        for card in result.gpus
        if card.samples
    ]
    return Table(["GPU", "Load, %", "Power, W", "Clock, MHz", "Hottest, °C", "Used, GiB", "Throttled by"], rows)


def _incident_lines(incidents: list[CompileIncident]) -> list[str]:
    lines = [
        f"{incident.function}, rank {incident.rank}, {incident.phase}"
        f"{'' if incident.step is None else f' step {incident.step + 1}'}: {incident.reason}"
        for incident in incidents[:_INCIDENTS_SHOWN]
    ]
    hidden = len(incidents) - len(lines)
    return [*lines, f"and {hidden} more in result.json"] if hidden else lines
