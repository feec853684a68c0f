"""Words that programmers use for the same thing. A search tries them when the query's own words find little."""

from functools import cache

_GROUPS = """
folder directory dir; delete remove drop erase purge wipe clean; create make generate add;
config configuration settings preferences options; flag option switch argument parameter;
error failure exception crash panic; fail break crash; bug defect problem issue fault; fix repair resolve patch correct;
slow sluggish latency performance; fast quick speed performance; hang freeze stall stuck block deadlock; test spec;
flaky intermittent unreliable sporadic; check verify validate confirm ensure; show display print output render;
hide suppress silence quiet conceal; list enumerate; save store persist write record; load read fetch retrieve;
start begin launch initialize init; stop halt abort cancel terminate kill; end finish complete done;
resume continue restore; undo revert rollback rewind; retry reattempt; update upgrade bump refresh;
change modify edit alter; move relocate migrate; copy duplicate clone; duplicate repeated twice double;
merge combine join squash; split separate extract divide; replace swap substitute;
refactor restructure simplify cleanup tidy; unused dead obsolete stale leftover orphaned; old legacy previous earlier;
missing absent lost; empty blank; wrong incorrect invalid bad; skip ignore bypass omit exclude; allow permit enable;
disable deactivate; prevent avoid guard; warn warning notice; message text wording; prompt ask question;
docs documentation readme guide manual; comment docstring; changelog release; install setup; uninstall remove;
dependency library package module; repo repository; main trunk master; pr pull; review feedback; ci pipeline workflow;
lint linter; build compile; deploy release publish ship; log logging trace; telemetry analytics metrics tracking;
secret credential password token key; redact mask scrub sanitize; login signin authentication auth;
permission authorization access; user customer account; database db; query sql; table schema; cache memoize;
concurrent parallel simultaneous race; async background; timeout deadline; limit cap maximum threshold;
count number total; size length; big large huge; truncate shorten trim cut; parse decode deserialize;
encode serialize marshal; format layout style; color colour; image picture screenshot; id identifier hash; link url;
path location; function method helper; variable env environment; field property attribute; type struct class;
interface abstraction; endpoint route api; request call; response reply answer; server backend; frontend ui;
terminal shell console tty; command cli; script tool; hook callback trigger; temporary temp tmp; time timestamp date;
sort order; search find lookup; detect discover recognize notice; compare diff; conflict clash collision;
overwrite clobber override; upload push send; download fetch pull; unicode utf8 emoji multibyte; summary overview recap;
conversation chat transcript session; cost price spend; example sample demo; mock stub fake; default fallback;
status state; investigate debug diagnose; explain describe
"""


def of(forms: tuple[str, ...]) -> list[str]:
    """Return the synonyms of a word, given its forms, each with its common endings."""
    groups = _groups_by_word()
    synonyms = dict.fromkeys(word for form in forms for word in groups.get(form, ()) if word not in forms)
    return [form for word in synonyms for form in _with_endings(word)]


def _with_endings(word: str) -> list[str]:
    base = word.removesuffix("e")
    return [word, word + "s", base + "ed", base + "ing"]


@cache
def _groups_by_word() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for group in map(str.split, _GROUPS.split(";")):
        for word in group:
            groups.setdefault(word, []).extend(group)
    return groups
