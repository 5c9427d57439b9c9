"""`bagrank detector ...`: part detectors."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import msgspec
import typer

from ...detector.settings import Method, Metric, TrainingOptions
from ...errors import InvalidInputError
from .common import (
    AllowHostOption,
    HtmlOption,
    JsonOption,
    StoreOption,
    existing_store,
    open_store,
    print_json,
    print_table,
    progress_bars,
    stderr,
    stdout,
    store_path,
)

if TYPE_CHECKING:
    from ...corpus.records import Version
    from ...corpus.store import Store
    from ...progress import Progress
    from ...service.parts.detectors import Detectors
    from ...service.parts.records import RoundReport, TrainingJob

app = typer.Typer()
detector = typer.Typer(no_args_is_help=True, help="Train and run detectors of a part, such as an eye or a wheel.")
app.add_typer(detector, name="detector")

DEFAULT = TrainingOptions()
POOR_AP = 0.3

Name = Annotated[str, typer.Argument(metavar="NAME", help="The detector's name, or CATEGORY/NAME.")]
_LABELS = typer.Option(metavar="FILE", help="A file or folder of boxes: COCO, YOLO, Pascal VOC, CVAT, labelme or dlib.")
Labels = Annotated[Path, _LABELS]
Unlabelled = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Self-train on these images.")]
Negatives = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Images without the part.")]
PartOption = Annotated[str | None, typer.Option(metavar="CLASS", help="The class to use, if the labels have several.")]
MethodOption = Annotated[Method, typer.Option(help="`combined` cross-validates the others, and takes the best.")]
Rounds = Annotated[int, typer.Option(min=0, max=50, help="The most rounds of self-training.")]
MaxImages = Annotated[int, typer.Option(min=1, max=2000, help="The most unlabelled images to use, best first.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="The same seed gives the same result.")]
Fast = Annotated[bool, typer.Option("--fast", help="Run the wavelet cascade alone.")]
Montages = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the montages go. Default: in the store.")]


def _detectors(store: "Store") -> "Detectors":
    from ...features.encoders import Encoders
    from ...service.parts.detectors import Detectors

    return Detectors(store, Encoders())


def _montage_folder(given: Path | None, store: Path | None, name: str, keyword: str | None = None) -> Path:
    words = f"{keyword} {name}" if keyword else name
    folder = given or store_path(store) / "montages" / re.sub(r"\W+", "-", words.casefold())[:60]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _remove_rounds(folder: Path) -> None:
    for file in folder.glob("round-[0-9][0-9].png"):
        file.unlink()


def _job(name: str, options: TrainingOptions, folder: Path, written: list[str], progress: "Progress") -> "TrainingJob":
    from ...service.parts.records import TrainingJob

    def on_round(report: "RoundReport") -> None:
        if not report.number:
            _remove_rounds(folder)
        file = folder / f"round-{report.number:02}.png"
        file.write_bytes(report.montage)
        written.append(str(file))
        what = f"Round {report.number} added {report.added}, making" if report.number else "The labels have"
        stderr.print(f"{what} {report.total} parts: {file}")

    return TrainingJob(name, options, on_round, progress)


def _described(version: "Version") -> dict[str, object]:
    return {"name": version.name, "version": version.version, **version.summary}


def _print_trained(version: "Version") -> None:
    summary = version.summary
    origin = "boxes of the text model's" if summary["description"] else "labels"
    stdout.print(
        f"Stored version {version.version} of {version.name!r}, from {summary['labels']} {origin} and "
        f"{sum(summary['rounds']) * summary['rounds_kept']} parts found in {summary['unlabelled_images']} other images."
    )
    if summary["description"]:
        stdout.print("Nobody drew those boxes, so look at the first montage: the detector finds what it shows.")
        return
    for stage, title in (("labels_only", "From the labels alone"), ("self_trained", "Self-trained")):
        if checked := summary[stage]:
            scores = "AP {average_precision:.2f}, precision {precision:.2f}, recall {recall:.2f}".format(**checked)
            stdout.print(f"{title}, on held-out labels: {scores}.")
    if not summary["rounds_kept"]:
        stdout.print("Self-training did not clearly help, so its parts were left out.")
    if summary["validation"] and summary["validation"]["average_precision"] < POOR_AP:
        stdout.print("That is poor. Label more images, and crop those in which the part is tiny.")
    if summary["unlabelled_parts"]:
        stdout.print(f"{summary['unlabelled_parts']} regions looked like the part but had no box, and were left out.")


def _run_training(
    run: "Callable[[TrainingJob], Version]", name: str, options: TrainingOptions, folder: Path, as_json: bool
) -> None:
    written: list[str] = []
    with progress_bars() as progress:
        version = run(_job(name, options, folder, written, progress))
    if options.rounds and not version.summary["unlabelled_images"]:
        stderr.print("There were no unlabelled images to learn from. Name some with --keyword or --unlabelled.")
    if as_json:
        print_json(_described(version) | {"montages": written})
    else:
        _print_trained(version)


@detector.command()
def train(
    name: Name,
    labels: Annotated[Path | None, _LABELS] = None,
    describe: Annotated[str | None, typer.Option(metavar="WORDS", help="What the part is, instead of boxes.")] = None,
    keyword: Annotated[str | None, typer.Option(help="Its category, whose relevant images it self-trains on.")] = None,
    unlabelled: Unlabelled = None,
    negatives: Negatives = None,
    part: PartOption = None,
    method: MethodOption = DEFAULT.method,
    metric: Annotated[Metric | None, typer.Option(help="Which detections a round believes first.")] = DEFAULT.metric,
    rounds: Rounds = DEFAULT.rounds,
    max_images: MaxImages = DEFAULT.max_images,
    mirror: Annotated[bool, typer.Option(help="Whether the part's mirror image is the part too.")] = DEFAULT.mirror,
    wavelet: Annotated[str, typer.Option(metavar="NAME", help="The cascade's, from PyWavelets.")] = DEFAULT.wavelet,
    seed: Seed = DEFAULT.seed,
    montages: Montages = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a detector from a few boxes or from words, and let it teach itself on unlabelled images."""
    from ...service.parts.records import Surroundings

    if (labels is None) == (describe is None):
        raise InvalidInputError("Give either --labels FILE or --describe WORDS. `detector retrain` needs neither.")
    detectors = _detectors(existing_store(store) if keyword else open_store(store))
    around = Surroundings(keyword, unlabelled, negatives)
    if labels is None:
        run = partial(detectors.train_from_words, description=describe or "", around=around)
    else:
        run = partial(detectors.train_from_file, labels=labels, part=part, around=around)
    options = TrainingOptions(method, metric, rounds, max_images, mirror, seed, wavelet)
    _run_training(run, name, options, _montage_folder(montages, store, name, keyword), as_json)


@detector.command()
def retrain(
    name: Name,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="More boxes, or corrected ones.")] = None,
    unlabelled: Unlabelled = None,
    negatives: Negatives = None,
    part: PartOption = None,
    montages: Montages = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a detector again, with its options and category, from the labels that it keeps."""
    from ...service.parts import names
    from ...service.parts.records import Surroundings

    opened = existing_store(store)
    detectors, found = _detectors(opened), names.find(opened, name)
    run = partial(detectors.retrain, more=labels, part=part, around=Surroundings(None, unlabelled, negatives))
    folder = _montage_folder(montages, store, found.part, found.keyword)
    _run_training(run, name, detectors.options_of(name), folder, as_json)


@detector.command("labels")
def export_labels(
    name: Name,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the labels that a detector keeps, with their images, as COCO."""
    file = _detectors(existing_store(store)).export_labels(name, folder)
    if as_json:
        print_json({"labels": str(file)})
    else:
        stdout.print(f"Wrote {file}.")


def kept_parts(choices: Sequence[str], keyword: str, count: int) -> list[tuple[str, int]]:
    """The names and numbers in texts such as `1=front wheel, 3`, `2 4` or `all`."""
    from ...corpus.storage.layout import checked_name, name_key

    kept: dict[bytes, tuple[str, int]] = {}
    known = {str(number): [number] for number in range(1, count + 1)}
    known |= {"all": list(range(1, count + 1)), "none": []}
    for choice in re.split(r"[,;]|\s(?=\d+\s*=)", ",".join(choices)):
        words, _, given = choice.partition("=")
        for word in words.lower().split():
            if word not in known:
                raise InvalidInputError(f"There is no part {word!r} among the {count} found. Keep N, N=NAME or all.")
            for number in known[word]:
                name = checked_name(given.strip() or f"{keyword}-{number}")
                if kept.setdefault(name_key(name), (name, number))[1] != number:
                    raise InvalidInputError(f"Two parts would be called {name!r}. Give each its own name.")
    return list(kept.values())


def _ask_which(keyword: str, count: int) -> list[tuple[str, int]]:
    while True:
        answer = typer.prompt("Keep which? (such as 1=wheel, 3; Enter for none)", default="", show_default=False)
        try:
            return kept_parts([answer], keyword, count)
        except InvalidInputError as error:
            stderr.print(str(error))


@detector.command()
def discover(
    keyword: Annotated[str, typer.Argument(metavar="KEYWORD", help="A category in the store.")],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="N[=NAME]", help="Train a detector of part N, or of all.")
    ] = None,
    montages: Montages = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find parts that recur in a category's top images, with no labels, and train detectors of those you keep."""
    detectors = _detectors(existing_store(store))
    with progress_bars() as progress:
        parts = detectors.discover(keyword, progress)
    folder = _montage_folder(montages, store, keyword)
    rows = {
        part.number: {"part": part.number, "share": part.share, "montage": str(folder / f"part-{part.number}.png")}
        for part in parts
    }
    for part in parts:
        Path(rows[part.number]["montage"]).write_bytes(part.montage)
    if not as_json:
        print_table(
            ("Part", "In images", "Montage"),
            ((row["part"], f"{row['share']:.0%}", row["montage"]) for row in rows.values()),
        )
    asks = parts and not keep and not as_json and sys.stdin.isatty()
    kept = _ask_which(keyword, len(parts)) if asks else kept_parts(keep or [], keyword, len(parts))
    for name, number in kept:
        with progress_bars() as progress:
            job = _job(name, DEFAULT, _montage_folder(None, store, name, keyword), [], progress)
            version = detectors.keep(job, parts[number - 1])
        rows[number]["detector"] = _described(version)
        if not as_json:
            _print_trained(version)
    if not kept:
        stderr.print("Look at the montages, then run this again with --keep N=NAME." if parts else "No part recurs.")
    if as_json:
        print_json({"keyword": keyword, "parts": list(rows.values())})


@detector.command()
def detect(
    name: Name,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Files, folders, URLs or lists of them.")],
    weak: Annotated[bool, typer.Option("--all", help="Include detections under the threshold of 0.5.")] = False,
    fast: Fast = False,
    zoom: Annotated[float, typer.Option(min=1, max=3, help="Also look for parts this many times smaller.")] = 1.0,
    coco: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the detections as COCO.")] = None,
    yolo: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write a YOLO data set.")] = None,
    allow_host: AllowHostOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the part in images."""
    from ...detector.export import CocoWriter, YoloWriter
    from ...service.parts import names
    from .detector_batch import detect_all

    opened = existing_store(store)
    detectors, part = _detectors(opened), names.find(opened, name).part
    detectors.load(name)
    writers = [writer(path, part) for writer, path in ((CocoWriter, coco), (YoloWriter, yolo)) if path]
    with progress_bars() as progress:
        find = partial(detectors.detect, name, weak=weak, fast=fast, zoom=zoom)
        found = detect_all(find, images, allow_host, writers, stderr.print, progress)
    if as_json:
        print_json(found)
    else:
        rows = ((row.source, *(f"{value:.0f}" for value in row.bbox), f"{row.score:.2f}") for row in found)
        print_table(("Image", "x", "y", "Width", "Height", "Score"), rows)


@detector.command()
def evaluate(
    name: Name,
    labels: Labels,
    part: PartOption = None,
    fast: Fast = False,
    html: HtmlOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a detector against labels that it was not trained on. The page shows its mistakes."""
    from .detector_page import write_mistakes

    with progress_bars() as progress:
        result, verdicts = _detectors(existing_store(store)).evaluate(name, labels, part, fast, progress)
    if html:
        write_mistakes(html, name, result, verdicts)
        stderr.print(f"Wrote {html}.")
    if as_json:
        print_json(result)
    else:
        scores = (f"{value:.3f}" for value in (result.ap50, result.ap, result.auc, result.precision, result.recall))
        columns = ("Images", "Parts", "AP at IoU 0.5", "AP by centre", "AUC", "Precision", "Recall")
        print_table(columns, [(result.images, result.parts, *scores)])


@detector.command()
def experiment(
    labels: Labels,
    test: Annotated[Path, typer.Option(metavar="FILE", help="Labels of other images, to score on.")],
    sizes: Annotated[str, typer.Option(metavar="N,N...", help="The numbers of labels to start from.")] = "10,20,40,80",
    metrics: Annotated[str, typer.Option(metavar="NAME,...", help="The selection metrics.")] = ",".join(
        get_args(Metric)
    ),
    runs: Annotated[int, typer.Option(min=1, max=100, help="Seeded runs for each point.")] = 5,
    plot: Annotated[Path, typer.Option(metavar="FILE", help="Where the plot goes, as PNG.")] = Path("experiment.png"),
    part: PartOption = None,
    method: MethodOption = "wavelet",
    rounds: Rounds = DEFAULT.rounds,
    max_images: MaxImages = DEFAULT.max_images,
    seed: Seed = DEFAULT.seed,
    as_json: JsonOption = False,
) -> None:
    """Repeat the paper's study: hide most labels, and measure what self-training wins back."""
    from ...features.encoders import Encoders
    from ..evaluation import detector_study as study

    words = [re.findall(r"[^\s,;]+", text.lower()) for text in (sizes, metrics)]
    try:
        counts, chosen = msgspec.convert(
            words, tuple[Annotated[list[int], msgspec.Meta(min_length=1)], list[Metric]], strict=False
        )
    except msgspec.ValidationError as error:
        raise InvalidInputError(
            f"{error}. Give --sizes such as 10,40 and --metrics from {', '.join(get_args(Metric))}."
        ) from error
    plot.parent.mkdir(parents=True, exist_ok=True)
    options = TrainingOptions(method=method, rounds=rounds, max_images=max_images, seed=seed)
    with progress_bars() as progress:
        report = study.run(
            study.Study.read(labels, test, part, Encoders().small), counts, chosen, runs, options, progress
        )
    study.plot(report, plot)
    stderr.print(f"Wrote {plot}. With all {report.all_labels} labels the AUC is {report.all_labels_auc:.3f}.")
    if as_json:
        print_json(report)
    else:
        rows = (
            (p.labels, p.metric, f"{p.ap:.3f}", f"{p.auc:.3f}", f"{p.normalised_auc:.3f} ± {p.interval:.3f}")
            for p in report.points
        )
        print_table(("Labels", "Metric", "AP", "AUC", "Normalised AUC"), rows)


@detector.command("list")
def list_detectors(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="List this detector's versions.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the detectors, or the versions of one."""
    from msgspec.structs import replace

    from ...service.parts import names

    opened = existing_store(store)
    found = names.all_detectors(opened) if name is None else [names.find(opened, name)]
    current = [replace(one.version, name=one.name) for one in found]
    history = [] if name is None else opened.detectors.versions(found[0].version.name)
    versions = [replace(version, name=found[0].name) for version in history] or current
    if as_json:
        print_json([_described(version) | {"current": version in current} for version in versions])
    else:
        rows = (
            (
                v.name,
                v.summary["keyword"] or "",
                f"{v.version}{' (current)' * (v in current)}",
                "masks" if v.summary.get("masks") else v.summary["options"]["method"],
                v.summary["labels"],
                sum(v.summary["rounds"]),
            )
            for v in versions
        )
        print_table(("Detector", "Category", "Version", "Method", "Labels", "Self-labelled"), rows)


@detector.command()
def rollback(
    name: Name,
    version: Annotated[int | None, typer.Argument(metavar="[VERSION]", help="Default: the one before.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier version current."""
    from ...service.parts import names

    opened = existing_store(store)
    current = names.shown(opened, opened.detectors.rollback(names.find(opened, name).version.name, version))
    if as_json:
        print_json(_described(current))
    else:
        stdout.print(f"Version {current.version} of {current.name!r} is current.")


@detector.command()
def delete(name: Name, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Delete a detector with all its versions and labels."""
    from ...service.parts import names

    opened = existing_store(store)
    found = names.find(opened, name)
    opened.detectors.delete(found.version.name)
    for keyword in {found.keyword, None}:
        _remove_rounds(_montage_folder(None, store, found.part, keyword))
    if as_json:
        print_json({"deleted": name})
    else:
        stdout.print(f"Deleted {name!r}.")
