"""What `discover` found, in sentences."""

from typing import TYPE_CHECKING

from dgw_interp.config.look import Look
from dgw_interp.discovery.cues.concepts import Concept
from dgw_interp.discovery.evidence import doubts
from dgw_interp.discovery.evidence.trial import THRESHOLD
from dgw_interp.discovery.words.siglip import DEFAULT_WORDS
from dgw_interp.messages import some

if TYPE_CHECKING:
    from dgw_interp.discovery.cue import Cue
    from dgw_interp.discovery.result import Discovery


def description(found: "Discovery", name: str, look: Look) -> str:
    """A cue in words, with the classes that it goes with."""
    cue, outcome = found.candidates[name], found.outcome
    told = next(
        (found.candidates[one] for one, of in outcome.describing.items() if of == name), cue
    )
    told = told if told.traits else cue
    pulls = outcome.trials[name].by_class if name in outcome.trials else {}
    labels = sorted(told.traits, key=lambda k: (k not in told.classes, -pulls.get(k, 0)))[:2]
    names = [f"“{look.name(one)}”" for one in found.class_names]
    if not labels:
        only = f" that goes with {names[cue.classes[0]]}" if len(cue.classes) == 1 else ""
        return cue.phrase + (" (as a model guesses)" if cue.guessed else only * (not cue.asked))
    said = " and ".join(f"{told.traits[label]} in {names[label]}" for label in labels)
    return f"{cue.phrase} ({said}{', as a model guesses' * told.guessed})"


def headline(found: "Discovery", model: str, look: Look, *, whole: bool = False) -> str:
    """The finding. Unless it is `whole`, it is short enough for a title."""
    if not (named := found.suspects or found.borderline):
        return f"No shortcut was found in {model} among the cues tried"
    first = named[0]
    verb = "follows" if first.evidence == "edit" else "seems to follow"
    verb = verb if first.suspect else "may follow"
    cue = description(found, first.id, look) if whole else found.candidates[first.id].phrase
    return f"{model} {verb} {cue}"


def summary(found: "Discovery", model: str, look: Look) -> str:
    """What was found, on what evidence, and what could not be tested, in one sentence."""
    if found.suspects:
        first, *others = found.suspects
        said = [_evidence(found, first, look)]
        for evidence, verb in (("edit", "follows"), ("groups", "seems to follow")):
            also = [description(found, cue.id, look) for cue in others if cue.evidence == evidence]
            said += [f"it also {verb} {some(also, 3)}"] * bool(also)
    else:
        leading = found.borderline[:1]
        said = [_evidence(found, leading[0], look), doubts.SMALL] if leading else coverage(found)
        rest = (cue for cue in found.cues if cue.used and cue not in leading)
        if used := [description(found, cue.id, look) for cue in rest]:
            said.append(f"it does use {some(used, 2)}, which may be the class itself")
    if views := [one.view for one in found.search.survey.files]:
        said.append(f"the classes' files differ in {some(views)}, as those of two sources would")
    if missing := list(not_tested(found)):
        said.append(f"not tested: {', '.join(missing)}")
    return f"{headline(found, model, look, whole=True)}: {'; '.join(said)}."


def _evidence(found: "Discovery", cue: "Cue", look: Look) -> str:
    if cue.kind == "edit":
        return f"it pulls predictions to “{look.name(cue.classes[0])}” by {cue.points}"
    if cue.evidence == "edit":
        return f"giving it to images of another class pulls predictions along by {cue.points}"
    rows = found.compared(cue.id)
    worst = min(rows, key=lambda row: row.accuracy.value)
    other = max((r for r in rows if r.label == worst.label), key=lambda row: row.accuracy.value)
    return (
        f"it gets {worst.accuracy.value:.0%} of the “{look.name(worst.label)}” images of "
        f"{worst.words} right, and {other.accuracy.value:.0%} of those of {other.words}, a "
        "comparison of real images that no edit can confirm"
    )


def coverage(found: "Discovery") -> list[str]:
    """Only a test says anything about the model. Other kinds were looked for in the images."""
    search = found.search
    differing = {cue.kind for cue in search.candidates if cue.classes}
    measured = {cue.kind for cue in search.candidates}
    # Zoom cannot be read from every set of images. Only its corners propose the frame.
    words = {"frame": "corners", "concept": "the listed concepts"}
    if search.locator.no_object:
        words["background"] = "flat areas of background"
    alike = search.sought - differing - ({"zoom"} - measured)
    said = []
    tested = (found.candidates[name] for name in found.outcome.trials)
    if edited := sorted({cue.kind for cue in tested if cue.suspicious}):
        said.append(
            f"it was tested on {', '.join(edited)}, where a cue that changes "
            f"{100 * found.smallest_pull:.0f} in 100 answers would have shown four times in five"
        )
    if compared := [
        found.candidates[cue.id].phrase for cue in found.cues if cue.evidence == "groups"
    ]:
        said.append(
            f"its answers were compared on real images that differ in {', '.join(compared)}"
        )
    if alike:
        ending = "" if found.cues else ", so no cue was tested on the model"
        listed = ", ".join(words.get(kind, kind) for kind in sorted(alike))
        said.append(f"no difference between the classes was seen in {listed}{ending}")
    return said


def not_tested(found: "Discovery") -> dict[str, str]:
    """The whole kinds of cue that could not be tested, each with the reason."""
    survey, missing = found.search.survey, {}
    if reason := survey.locator.no_object:
        if "frame" in found.search.sought:
            missing["the background beyond its edges and flat areas"] = reason
        else:
            missing["the background"] = doubts.FILLS_FRAME
    if "concept" not in found.search.sought:
        why = f"no model of words was used (--words {DEFAULT_WORDS})"
        if survey.describer:
            why = "none of our phrases suits such images, but --concept takes yours"
        elif survey.words:
            why = f"{survey.words} could not be loaded"
        missing["cues in words"] = why
    return missing


def remarks(found: "Discovery") -> list[str]:
    """What the summary leaves out."""
    search, division = found.search, found.division
    said = [words for cue in found.cues if (words := _about(found, cue))]
    said += [
        f"{one.description} `dgw-interp data check` shows it." for one in search.survey.files[:1]
    ]
    if search.survey.files and not found.suspects:
        said.append(
            "A model can tell sources apart in ways that no edit here imitates, so test it on "
            "images of all classes from one source."
        )
    stamps = {cue.id for cue in search.stamps}
    if not found.suspects and (idle := [cue.description for cue in found.cues if cue.id in stamps]):
        said.append(
            f"The images do carry {some(idle, 3)}. A model shows its shortcuts best on the input "
            "size and normalisation that it was trained with, so check those."
        )
    said += [f"Not tested: {what}, since {why}." for what, why in not_tested(found).items()]
    if not any(cue.kind == "zoom" for cue in search.candidates):
        said.append("Not tested: zoom, since these images share no layout to read it from.")
    if left := [name for name in found.outcome.open if found.candidates[name].suspicious]:
        said.append(f"These cues go with a class, and were not tested: {some(left)}.")
    if division.left_out:
        names = some([found.class_names[label] for label in division.left_out])
        said.append(f"These classes were not searched: {names}.")
    if found.cues and not found.suspects and (seen := int((~division.unseen).sum())):
        said.append(
            f"Of the {len(search.hosts):,} images that tested it, {seen:,} may be training images. "
            "A model that knows them by heart may show less of its shortcuts on them."
        )
    return said


def _about(found: "Discovery", cue: "Cue") -> str | None:
    """What a reader should know of one cue, beyond its finding."""
    candidate, name = found.candidates[cue.id], cue.description
    size = f"the {'pull' if cue.evidence == 'edit' else 'gap'} is {cue.points}"
    if cue.finding == "reversed":
        return (
            f"It reacts to {name}, but the other way: {size}. The cue may have gone with another "
            "class in training, so search its training images too."
        )
    if cue in found.borderline:
        return (
            f"It may follow {name}: {size}, and a suspect needs "
            f"{100 * doubts.LEAST_INDIRECT:.0f} from such a test. If that should not count "
            f"towards the class, try `repair --cue {cue.id}`."
        )
    if cue.finding == "used":
        return (
            f"It uses {name}: {size}. That may be a real feature of the class, since {cue.doubt}. "
            "Only you can say whether it should count."
        )
    if cue.suspect and isinstance(concept := candidate.detector, Concept):
        return (
            f"By the guesses of {found.search.survey.describer.model.name}, {concept.share:.0%} of "  # type: ignore[union-attr]
            f"the “{cue.classes[0]}” images show {concept.words[concept.value]}, and "
            f"{concept.share_of_others:.0%} of the others; {size}. Such guesses can be wrong, and "
            "describe groups of images, never a person."
        )
    if cue.suspect and cue.kind == "colour" and found.search.locator.blank:
        return "If colour defines the classes, as it does ripe fruit, it is a real feature."
    if cue.suspect and cue.centre is not None:
        return (
            f"The edges pull by {100 * cue.pull:z.0f} points, and an area as large in the middle "
            f"by {100 * cue.centre.value:z.0f}."
        )
    if not cue.used and candidate.suspicious and cue.id in found.outcome.slight:
        if cue.evidence == "groups":
            return (
                f"It may follow {name}: it is surer of images that agree with it, but {size}. "
                "Images that it was not trained on would show more."
            )
        return f"It may follow {name}: {size}, and counts only from {100 * THRESHOLD:.0f}."
    return None
